"""`trinet flash`."""

import argparse
from pathlib import Path

from trinet_rtl.toolchains.flash import flash


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bitstream", type=Path)
    add("--cable", required=True, help="openFPGALoader's name for the JTAG adapter, such as digilent_hs2 or ft232")
    add("--write-flash", action="store_true", help="write the board's flash, instead of only the chip's RAM")


def main(args: argparse.Namespace) -> int:
    flash(args.bitstream, args.cable, args.write_flash)
    return 0
