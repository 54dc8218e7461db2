"""Options that describe a node, for the commands that build one."""

import argparse
import re
from dataclasses import replace
from ipaddress import IPv4Address

from trinet.cli.options import node_id, whole_number
from trinet.core.errors import InputError
from trinet.wire.node import KINDS, EthernetAddress, NodeSpec, default_mac
from trinet.wire.v2 import UDP_PORT, WORD_BYTES

FULL = "full"


def add_node_options(parser: argparse.ArgumentParser, defaults: str) -> None:
    add = parser.add_argument_group("the node", defaults).add_argument
    add("--node", type=str.lower, choices=KINDS, help="ddr3 keeps its weights in DRAM; small and mac32 hold none")
    add("--clock", type=megahertz, metavar="MHZ", help="the node's clock")
    add("--memory", type=memory_words, metavar="SIZE", help=f"for weights, such as 64KiB or 1MiB, or {FULL}")
    add("--baud", type=whole_number(300, 100_000_000), metavar="N", help="the UART's rate")
    add("--node-id", type=node_id, default=NodeSpec.node_id, metavar="ID", help="(default: node0)")
    add("--uart", choices=("usb", "header"), default="usb", help="header has RTS/CTS (default: %(default)s)")
    add("--ip", type=IPv4Address, help="the node's address on Ethernet")
    add("--mac", type=mac_address, help="(default: 02:00 and the node id)")
    add("--udp-port", type=whole_number(1, 0xFFFF), default=UDP_PORT, metavar="N", help="(default: %(default)s)")


def spec_from(args: argparse.Namespace, default: NodeSpec, most_words: int, holder: str) -> NodeSpec:
    """`default`, as the options change it. `holder` is what has room for `most_words` of weights."""
    kind = KINDS[args.node or default.kind]
    if (bool(kind.ethernet) != (args.ip is not None) and not kind.dram_bits) or (args.mac and not args.ip):
        raise InputError("--node ethernet needs --ip, and only it and ddr3 take --ip and --mac")
    if kind.dram_bits:
        default = replace(kind, baud=default.baud)
        most_words, holder = kind.weight_words, f"the {kind.kind} node"
    if kind.has_version_2 and not most_words:
        raise InputError(f"{holder} has no room for the {kind.kind} node; use --node small")
    if args.memory and not kind.has_version_2:
        raise InputError(f"the {kind.kind} node holds no weights, so it takes no --memory")
    words = most_words if args.memory == FULL else args.memory or default.weight_words
    if words > most_words:
        raise InputError(f"{holder} holds at most {most_words * WORD_BYTES // 1024:,} KiB of weights")
    return replace(
        default,
        protocols=kind.protocols,
        weight_words=words // kind.burst_words * kind.burst_words * kind.has_version_2,
        flow_control=args.uart == "header",
        ethernet=args.ip and EthernetAddress(args.ip, args.mac or default_mac(args.node_id), args.udp_port),
        clock_hz=args.clock or default.clock_hz,
        baud=args.baud or default.baud,
        node_id=args.node_id,
    )


def megahertz(text: str) -> int:
    """In hertz."""
    if not (found := re.fullmatch(r"(\d+\.?\d*) *(?:mhz)?", text.strip().lower())) or not 1 <= float(found[1]) <= 1000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a frequency of 1 to 1,000 MHz")
    return round(float(found[1]) * 1e6)


def memory_words(text: str) -> int | str:
    if (text := text.strip().lower()) == FULL:
        return FULL
    found = re.fullmatch(r"(\d+\.?\d*) *(?:([kmg])(?:i?b)?)?", text.replace(",", ""))
    if not found or (size := float(found[1]) * 1024 ** (1 + "kmg".index(found[2] or "k"))) < 1 << 10:
        raise argparse.ArgumentTypeError(f"{text!r} is not {FULL}, or a size of 1KiB or more")
    return int(size) // WORD_BYTES


def mac_address(text: str) -> bytes:
    return bytes.fromhex(re.sub("[:-]", "", text))
