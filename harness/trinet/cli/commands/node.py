"""`trinet node`."""

import argparse
import re
from contextlib import closing
from dataclasses import replace

from trinet.cli.options import MAX_BAUD, node_id, whole_number
from trinet.cli.rtl_options import add_rtl_options, rtl_link
from trinet.core.errors import InputError
from trinet.core.task import node_name
from trinet.link.base import LocalLink
from trinet.link.in_process import VirtualLink
from trinet.link.serve import serve_pty, serve_tcp, serve_udp
from trinet.runner.built_in import ENGINES
from trinet.session.keys import read_keys
from trinet.session.session import Policy, Session
from trinet.virtual.faults import FAULTS, Fault, FaultyNode
from trinet.virtual.node import VirtualNode
from trinet.wire.common import DEFAULT_NODE_ID
from trinet.wire.node import KINDS
from trinet_sim.bridge import Bridge, PacedLink, TimedNode
from trinet_sim.ethernet import EthernetNode
from trinet_sim.port import simulated_node


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--engine", type=str.lower, choices=ENGINES, help="(default: virtual, or icarus with --rtl)")
    add("--node-id", type=node_id, metavar="ID", help=f"(default: {node_name(DEFAULT_NODE_ID)})")
    add("--listen", type=_listen, default="pty", metavar="pty|tcp:PORT|udp:PORT", help="on loopback; 0 picks a port")
    add("--keys", metavar="FILE", help="start with this file's key for the node's id (default: no key)")
    add("--node", type=str.lower, choices=KINDS, help="(default: resident, or ethernet for UDP)")
    add("--small", dest="node", action="store_const", const="small", help="the same as --node small")
    add("--fault", metavar="NAME[@N]", help=f"misbehave always, or only at request N: {', '.join(FAULTS)}")
    add("--pace", type=whole_number(300, MAX_BAUD), metavar="BAUD", help="take as long as a USB bridge at this rate")
    add_rtl_options(parser)


def main(args: argparse.Namespace) -> int:
    kind, port = args.listen
    engine = args.engine or ("icarus" if args.rtl else "virtual")
    _refuse_conflicts(args, engine, kind)
    keys = read_keys(args.keys) if args.keys else None
    identity = DEFAULT_NODE_ID if args.node_id is None else args.node_id
    spec = replace(KINDS[args.node or ("ethernet" if kind == "udp" else "resident")], node_id=identity)

    def announce(value: str) -> None:
        print(value, flush=True)

    node: VirtualNode | EthernetNode
    if args.rtl or args.top:
        link: LocalLink = rtl_link(args, engine)
    elif engine == "virtual":
        node = FaultyNode(Fault.parse(args.fault), spec) if args.fault else VirtualNode(spec)
        link = PacedLink(Bridge(TimedNode(node), args.pace)) if args.pace else VirtualLink(node)
    elif kind == "udp":
        node = EthernetNode(spec, args.waves)
        link = node.uart
    else:
        link = simulated_node(engine, spec, waves=args.waves)
    with closing(link):
        if keys:
            Session(link, keys, Policy(setkey=True)).open()
        if kind == "udp":
            serve_udp(node.datagram, port, announce)
        if kind == "tcp":
            serve_tcp(link, port, announce)
        serve_pty(link, announce)


def _listen(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"pty|(tcp|udp):(\d{1,5})", text.lower())) or int(found[2] or 0) > 0xFFFF:
        raise argparse.ArgumentTypeError(f"{text!r} is not pty, tcp:PORT or udp:PORT")
    return found[1] or "pty", int(found[2] or 0)


def _refuse_conflicts(args: argparse.Namespace, engine: str, kind: str) -> None:
    if engine != "virtual" and (args.fault or args.pace):
        raise InputError("--fault and --pace are for --engine virtual")
    if engine == "virtual" and (args.rtl or args.waves):
        raise InputError("--rtl and --waves need --engine icarus or verilator")
    if args.rtl and (args.node_id is not None or args.node):
        raise InputError("with --rtl, the Verilog decides the node's id and its protocol")
    if kind == "udp" and (engine == "icarus" or args.rtl or not KINDS[args.node or "ethernet"].ethernet or args.pace):
        raise InputError(
            "UDP is served by the ethernet and ddr3 nodes, on --engine virtual or verilator, at its own pace"
        )
    if kind == "udp" and not args.keys:
        raise InputError("a key cannot be set over UDP, so --listen udp needs --keys")
