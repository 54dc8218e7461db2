"""`trinet info`."""

import argparse
import json

from trinet.cli.options import add_baud_option, add_json_option, add_port_options
from trinet.core.text import printable
from trinet.diagnose.info import describe, in_words
from trinet.runner.connection import Connection, open_sessions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_port_options(parser)
    add_baud_option(parser)
    parser.add_argument("--setkey", action="store_true", help="give a node that has no key its key from the key file")
    parser.add_argument("--test-memory", action="store_true", help="level and test the DDR3 again, which empties it")
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    connection = Connection(args.port, args.keys, args.setkey, baud=args.baud, rtscts=args.rtscts, timeout=args.timeout)
    with open_sessions(connection) as sessions:
        nodes = [describe(session, args.test_memory) for session in sessions]
    if args.json:
        print(json.dumps({"nodes": nodes}))
    else:
        print("\n\n".join("\n".join(map(printable, in_words(node))) for node in nodes))
    return 0
