"""`trinet export`."""

import argparse
import shlex
from pathlib import Path

from trinet.cli.display import warn
from trinet.cli.node_options import add_node_options, spec_from
from trinet.core.text import printable
from trinet.wire.node import FRACTION_BITS, NodeSpec

DEFAULT = NodeSpec(weight_words=16_384)
"""Small enough for most chips."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("build/verilog"), metavar="DIR", help="(default: %(default)s)")
    add_node_options(parser, f"By default the resident node, with 64KiB, at 100 MHz and {DEFAULT.baud} baud.")


def main(args: argparse.Namespace) -> int:
    # Amaranth is slow to import, and `--help` does not need it.
    from trinet_rtl.export.files import TOP, export
    from trinet_rtl.memory.weight_memory import MOST_WORDS

    spec = spec_from(args, DEFAULT, MOST_WORDS, "the node")
    print(*(printable(str(path)) for path in export(spec, args.out)), sep="\n")
    if spec.dram_bits:
        warn("its dram_ ports need a memory controller, as docs/export.md describes")
        return 0
    design = f"--rtl {shlex.quote(str(args.out))}/*.v --top {TOP} --clocks-per-bit {spec.period / (1 << FRACTION_BITS)}"
    warn(f"to test it: trinet conform --port verilator {design}")
    return 0
