"""`trinet bitstream`."""

import argparse
import warnings
from pathlib import Path

from trinet.cli.display import warn
from trinet.cli.node_options import add_node_options, spec_from
from trinet.cli.options import whole_number
from trinet.core.errors import InputError
from trinet.core.text import printable
from trinet.link.usb_bridge import TOLERANCE
from trinet.wire.node import KINDS, NodeSpec
from trinet_rtl.boards.board import NAMES, Board, find_board


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--board", default=NAMES[0], help=f"{', '.join(NAMES)}, or a board file (default: %(default)s)")
    add("--toolchain", type=str.lower, help="openxc7 or vivado for an Artix-7 (default: the chip's open one)")
    add("--seeds", type=whole_number(1, 1000), default=8, metavar="N", help="placements to try (default: %(default)s)")
    add("--out", type=Path, default=Path("build"), metavar="DIR", help="(default: %(default)s)")
    add_node_options(parser, "The defaults depend on the board: see docs/boards.md.")


def main(args: argparse.Namespace) -> int:
    # Amaranth is slow to import, and `--help` does not need it.
    from amaranth.hdl import UnusedElaboratable

    from trinet_rtl.toolchains.bitstream import build_bitstream, toolchain_for
    from trinet_rtl.top.chip import nearest_clock

    # A design that is refused half way would otherwise list its unfinished parts.
    warnings.simplefilter("ignore", UnusedElaboratable)
    board = find_board(args.board)
    toolchain, largest = toolchain_for(board, args.toolchain), board.largest or board.node
    has_dram = bool(args.node and KINDS[args.node].dram_bits)
    if has_dram and not board.dram_clock_hz:
        raise InputError(f"{board.name} has no DDR3 that the node can use; {NAMES[0]} has")
    if args.clock:
        args.clock = nearest_clock(board.platform().default_clk_frequency, args.clock, has_dram)
    elif has_dram and toolchain.name != "vivado":
        args.clock = board.dram_clock_hz
    spec = spec_from(args, largest if toolchain.name == "vivado" else board.node, largest.weight_words, board.name)
    _check_baud(board, spec)
    if has_dram and not spec.ethernet:
        warn("with no --ip the node has only its UART, over which 100 million weights take three minutes to load")
    if has_dram:
        is_beyond = spec.clock_hz > board.dram_clock_hz or spec.dram_bits > KINDS["ddr3"].dram_bits
    else:
        is_beyond = spec.clock_hz > board.node.clock_hz or spec.weight_words > board.node.weight_words
    if toolchain.name == "openxc7" and is_beyond:
        warn("this is more than openXC7 is reported to build on this board; see docs/bitstream.md")
    print(printable(str(build_bitstream(toolchain(board, spec), args.out, range(1, args.seeds + 1), warn))))
    return 0


def _check_baud(board: Board, spec: NodeSpec) -> None:
    error = (spec.actual_baud / spec.baud - 1) * 1e6
    rate = f"{spec.actual_baud:,.0f} baud, {error:+.0f} ppm from {spec.baud:,}"
    warn(f"the node will run at {spec.clock_hz / 1e6:.4g} MHz and {rate}")
    # The header is for an adapter of the user's choice.
    host = spec.baud if spec.flow_control else board.bridge.actual_baud(spec.baud)
    if abs(host / spec.actual_baud - 1) > TOLERANCE:
        raise InputError(f"the host's end would run at {host:,.0f} baud, too far from that; choose another --baud")
