"""Options for simulating someone else's Verilog."""

import argparse
from pathlib import Path

from trinet.core.errors import InputError
from trinet.link.base import LocalLink
from trinet.wire.node import MIN_CLOCKS_A_BIT
from trinet_sim.foreign import CLOCKS_A_BIT, PORTS, ForeignRtl, foreign_node

MOST_CLOCKS_A_BIT = 10_000


def add_rtl_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("your own Verilog").add_argument
    add("--rtl", nargs="+", action="extend", metavar="FILE", help="its files")
    add("--top", metavar="NAME", help="its top module")
    add("-I", "--include", type=Path, action="append", metavar="DIR", help="another folder to include from")
    add("-D", "--define", action="append", metavar="NAME[=VALUE]", help="a macro")
    bit = "how long it takes a bit to be (default: %(default)s)"
    add("--clocks-per-bit", type=clocks, default=CLOCKS_A_BIT, metavar="N", help=bit)
    names = "its clock, reset, rx and tx; ~ before the reset makes it active low (default: %(default)s)"
    add("--rtl-ports", default=PORTS, metavar="NAMES", help=names)
    add("--waves", type=Path, metavar="FILE", help="write waveforms to this new VCD file")


def clocks(text: str) -> float:
    if not MIN_CLOCKS_A_BIT <= (number := float(text.replace(",", ""))) <= MOST_CLOCKS_A_BIT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number in {MIN_CLOCKS_A_BIT}..{MOST_CLOCKS_A_BIT:,}")
    return number


def rtl_link(args: argparse.Namespace, engine: str) -> LocalLink:
    if not (args.rtl and args.top):
        raise InputError("--rtl and --top go together")
    files = [Path(name) for item in args.rtl for name in ([item] if Path(item).exists() else item.split(","))]
    rtl = ForeignRtl(files, args.top, args.rtl_ports, args.include or (), args.define or ())
    return foreign_node(engine, rtl, args.clocks_per_bit, args.waves)
