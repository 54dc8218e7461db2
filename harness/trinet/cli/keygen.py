"""`trinet keygen`."""

import argparse
from pathlib import Path

from trinet.cli.options import node_id
from trinet.cli.text import printable
from trinet.keys import NAMES, node_name, write_keys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, nargs="?", default=Path("trinet.keys"), help="the file to create (default: %(default)s)")
    add("--node-id", type=node_id, action="append", metavar="ID", help="a node to make a key for (default: node0 to 2)")


def main(args: argparse.Namespace) -> int:
    names = [node_name(node) for node in dict.fromkeys(args.node_id)] if args.node_id else list(NAMES)
    write_keys(args.file, names)
    print(printable(f"wrote a key for {', '.join(names)} to {args.file}"))
    return 0
