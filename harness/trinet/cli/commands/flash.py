"""`trinet flash`."""

import argparse
from pathlib import Path

from trinet.cli.display import warn
from trinet.core.errors import InputError
from trinet_rtl.boards.board import NAMES, find_board
from trinet_rtl.toolchains.flash import flash
from trinet_rtl.toolchains.manifest import Loading, read_manifest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bitstream", type=Path)
    add("--board", help=f"{', '.join(NAMES)}, or a board file (default: the manifest's, or else {NAMES[0]})")
    add("--cable", help="openFPGALoader's name for the JTAG adapter, such as digilent_hs2; the AX7203 needs one")
    add("--write-flash", action="store_true", help="write the board's flash, instead of only the chip's RAM")


def main(args: argparse.Namespace) -> int:
    if not args.bitstream.is_file() or not args.bitstream.stat().st_size:
        raise InputError(f"there is no bitstream {args.bitstream}; `trinet bitstream` builds one")
    manifest = read_manifest(args.bitstream)
    loading = manifest.loader if manifest else Loading()
    if args.board:
        from trinet_rtl.toolchains.bitstream import loading_of

        board = find_board(args.board)
        if manifest and manifest.board != board.name:
            raise InputError(f"{args.bitstream} was built for {manifest.board}, not {board.name}")
        loading = loading_of(board)
    flash(args.bitstream, loading, args.cable, args.write_flash)
    baud = f" --baud {manifest.options['baud']}" if manifest and "baud" in manifest.options else ""
    warn(f"loaded; next: trinet run --port PORT{baud} --keys FILE --setkey")
    return 0
