"""`trinet keygen`."""

import argparse
from pathlib import Path

from trinet.cli.options import node_id
from trinet.core.task import node_name
from trinet.core.text import printable
from trinet.log.signing import SigningKey
from trinet.session.keys import NAMES, write_keys

NODE_KEYS, SIGNING_KEY = Path("trinet.keys"), Path("trinet-signing.key")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, nargs="?", help=f"the file to create ({NODE_KEYS}, or {SIGNING_KEY})")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--node-id", type=node_id, action="append", metavar="ID", help="a node to make a key for (default: node0 to 2)")
    add("--signing", action="store_true", help="make an Ed25519 key for --sign-key, with its public half in FILE.pub")


def main(args: argparse.Namespace) -> int:
    if args.signing:
        key, path = SigningKey(), args.file or SIGNING_KEY
        public_path = key.write(path)
        print(printable(f"wrote a signing key to {path}, and its public key {key.public} to {public_path}"))
        return 0
    names = [node_name(node) for node in dict.fromkeys(args.node_id)] if args.node_id else list(NAMES)
    path = args.file or NODE_KEYS
    write_keys(path, names)
    print(printable(f"wrote a key for {', '.join(names)} to {path}"))
    return 0
