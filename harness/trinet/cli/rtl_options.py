"""Options for simulating someone else's Verilog."""

import argparse
from pathlib import Path

from trinet.cli.options import whole_number
from trinet.core.errors import InputError
from trinet.link.base import LocalLink
from trinet_sim.foreign import CLOCKS_A_BIT, PORTS, foreign_node


def add_rtl_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("your own Verilog").add_argument
    add("--rtl", nargs="+", action="extend", metavar="FILE", help="its files")
    add("--top", metavar="NAME", help="its top module")
    bit = "how long it takes a bit to be (default: %(default)s)"
    add("--clocks-per-bit", type=whole_number(2, 10_000), default=CLOCKS_A_BIT, metavar="N", help=bit)
    names = "its clock, reset, rx and tx; ~ before the reset makes it active low (default: %(default)s)"
    add("--rtl-ports", default=PORTS, metavar="NAMES", help=names)
    add("--waves", type=Path, metavar="FILE", help="write waveforms to this new VCD file")


def rtl_link(args: argparse.Namespace, engine: str) -> LocalLink:
    if not (args.rtl and args.top):
        raise InputError("--rtl and --top go together")
    files = [Path(name) for item in args.rtl for name in ([item] if Path(item).exists() else item.split(","))]
    return foreign_node(engine, files, args.top, args.rtl_ports, args.clocks_per_bit, args.waves)
