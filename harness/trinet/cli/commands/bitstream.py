"""`trinet bitstream`."""

import argparse
from ipaddress import IPv4Address
from pathlib import Path

from trinet.cli.display import warn
from trinet.cli.options import node_id, whole_number
from trinet.core.text import printable
from trinet.link.usb_bridge import baud_warning
from trinet_rtl.board.options import NODES, UARTS, BuildOptions

DEFAULTS = BuildOptions()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--node", choices=NODES, default=DEFAULTS.node, help="small speaks only version 1 (default: %(default)s)")
    add("--baud", type=whole_number(1), default=DEFAULTS.baud, help="(default: %(default)s)")
    add("--node-id", type=node_id, default=DEFAULTS.node_id, metavar="ID", help="(default: node0)")
    add("--uart", choices=UARTS, default=DEFAULTS.uart, help="header is J11, with RTS/CTS (default: %(default)s)")
    add("--ip", type=IPv4Address, help="the ethernet node's address")
    add("--mac", help="(default: 02:00 and the node id)")
    add(
        "--udp-port",
        type=whole_number(1, 0xFFFF),
        default=DEFAULTS.udp_port,
        metavar="N",
        help="(default: %(default)s)",
    )
    add("--out", type=Path, default=Path("build"), metavar="DIR", help="(default: %(default)s)")


def main(args: argparse.Namespace) -> int:
    # Amaranth is slow to import, and `--help` does not need it.
    from trinet_rtl.flow.bitstream import build_bitstream

    options = BuildOptions(args.node, args.baud, args.node_id, args.uart, args.ip, args.mac, args.udp_port)
    facts = options.describe()
    warn(f"the node will run at {facts['actual_baud']:,} baud, {facts['baud_error_ppm']:+} ppm from {args.baud:,}")
    if options.uart == "usb" and (warning := baud_warning(args.baud)):
        warn(warning)
    print(printable(str(build_bitstream(options, args.out, warn))))
    return 0
