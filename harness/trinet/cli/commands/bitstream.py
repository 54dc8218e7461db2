"""`trinet bitstream`."""

import argparse
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path

from trinet.cli.display import warn
from trinet.cli.options import node_id, whole_number
from trinet.core.errors import InputError
from trinet.core.text import printable
from trinet.link.usb_bridge import baud_warning
from trinet.wire.node import KINDS, EthernetAddress, NodeSpec, default_mac
from trinet.wire.v2 import UDP_PORT

DEFAULTS = NodeSpec()
UARTS = ("usb", "header")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--node", choices=KINDS, default=DEFAULTS.kind, help="small speaks only version 1 (default: %(default)s)")
    add("--baud", type=whole_number(2400, 12_000_000), default=DEFAULTS.baud, help="(default: %(default)s)")
    add("--node-id", type=node_id, default=DEFAULTS.node_id, metavar="ID", help="(default: node0)")
    add("--uart", choices=UARTS, default="usb", help="header is J11, with RTS/CTS (default: %(default)s)")
    add("--ip", type=IPv4Address, help="the ethernet node's address")
    add("--mac", type=mac_address, help="(default: 02:00 and the node id)")
    add(
        "--udp-port",
        type=whole_number(1, 0xFFFF),
        default=UDP_PORT,
        metavar="N",
        help="(default: %(default)s)",
    )
    add("--out", type=Path, default=Path("build"), metavar="DIR", help="(default: %(default)s)")


def mac_address(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", "").replace("-", ""))


def main(args: argparse.Namespace) -> int:
    # Amaranth is slow to import, and `--help` does not need it.
    from trinet_rtl.toolchains.bitstream import build_bitstream

    if (args.node == "ethernet") != (args.ip is not None) or (args.mac and not args.ip):
        raise InputError("--node ethernet needs --ip, and only it takes --ip and --mac")
    address = args.ip and EthernetAddress(args.ip, args.mac or default_mac(args.node_id), args.udp_port)
    spec = replace(
        KINDS[args.node], baud=args.baud, node_id=args.node_id, ethernet=address, flow_control=args.uart == "header"
    )
    error = (spec.actual_baud / spec.baud - 1) * 1e6
    warn(f"the node will run at {spec.actual_baud:,.0f} baud, {error:+.0f} ppm from {spec.baud:,}")
    if not spec.flow_control and (warning := baud_warning(args.baud)):
        warn(warning)
    print(printable(str(build_bitstream(spec, args.out, warn))))
    return 0
