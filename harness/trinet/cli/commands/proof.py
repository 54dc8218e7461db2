"""`trinet proof`."""

import argparse
import json
from pathlib import Path

import msgspec

from trinet.audit.proof import Proof
from trinet.cli.commands.audit import add_signer_options, signer_expectations
from trinet.cli.ending import ENDING
from trinet.cli.options import add_json_option, whole_number
from trinet.cli.output_file import whole_file
from trinet.core.errors import EXIT_STATUS, InputError
from trinet.core.text import printable, quoted
from trinet.log.finding import Finding

SHOWN_CHARACTERS = 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action")
    make = actions.add_parser("make", help="write one record of a log, with its proof, to a new file")
    make.add_argument("log", type=Path, metavar="LOG")
    make.add_argument("record", type=whole_number(0), metavar="RECORD", help="its number, from 0")
    make.add_argument("file", type=Path, metavar="FILE")
    check = actions.add_parser("check", help="check such a file, without the log")
    check.add_argument("file", type=Path, metavar="FILE")
    add_signer_options(check)
    add_json_option(check)


def main(args: argparse.Namespace) -> int:
    if args.action == "check":
        return _check(args)
    if args.file.exists():
        raise InputError(f"{args.file} exists, and a proof never overwrites a file")
    with whole_file(args.file) as file:
        file.write(Proof.make(args.log, args.record).as_text().encode())
    print(printable(f"wrote record {args.record} and its proof to {args.file}"))
    return 0


def _check(args: argparse.Namespace) -> int:
    proof, expect = Proof.read(args.file), signer_expectations(args)
    unchecked = [*expect.unchecked_signature(), "arithmetic: only an audit of the log checks what a record says"]
    result = {"signer": proof.public_key, "unchecked": unchecked}
    try:
        checkpoint, entry = proof.check(expect)
    except Finding as finding:
        verdict, lines = "fail", [f"FAIL: {finding}"]
        result["failure"] = str(finding)
    else:
        verdict, record = "pass", msgspec.to_builtins(entry.record)
        result |= {"root": checkpoint.root.hex(), "record": record}
        lines = [
            f"record    the signer wrote {quoted(repr(entry.record), SHOWN_CHARACTERS)}",
            f"signer    {proof.public_key}",
        ]
        caveat = "; no signer was stated" * (expect.public_key is None)
        lines += [f"not shown {gap}" for gap in unchecked]
        lines += [
            f"PASS: record {proof.index} of {checkpoint.size:,} is under the root {checkpoint.root.hex()}{caveat}"
        ]
    status = ENDING.settle(EXIT_STATUS[verdict])
    print(json.dumps({"verdict": verdict} | result) if args.json else "\n".join(map(printable, lines)))
    return status
