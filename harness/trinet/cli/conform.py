"""`trinet conform`."""

import argparse
import json
import sys
from contextlib import closing
from dataclasses import asdict
from io import BytesIO
from pathlib import Path

from trinet.cli.options import add_baud_option, add_json_option, add_port_options, named_port
from trinet.cli.output_file import require_suffix, whole_file
from trinet.cli.rtl_options import add_rtl_options, rtl_link
from trinet.conform.suite import examine, junit, verdict
from trinet.connection import BUILT_IN, built_in_link
from trinet.errors import EXIT_STATUS, InputError
from trinet.keys import read_keys
from trinet.link.base import Link, LocalLink
from trinet.link.cp2102n import DEFAULT_BAUD
from trinet.link.serial_port import SerialLink
from trinet.link.session import DEFAULT_TIMEOUT
from trinet.printable import printable
from trinet.wire.common import DEFAULT_NODE_ID


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_port_options(parser)
    add_baud_option(parser)
    add = parser.add_argument
    add("--yes", action="store_true", help="install a throwaway key on a device without asking")
    add("--junit", type=Path, metavar="FILE", help="write the results as JUnit XML, named *.xml")
    add_json_option(parser)
    add_rtl_options(parser)


def main(args: argparse.Namespace) -> int:
    keys = read_keys(args.keys) if args.keys else {}
    if args.junit:
        require_suffix("--junit", args.junit, ".xml")
    with whole_file(args.junit) if args.junit else BytesIO() as xml, closing(_open(args)) as link:
        outcomes = []
        for outcome in examine(link, keys, args.timeout or DEFAULT_TIMEOUT, just_powered=isinstance(link, LocalLink)):
            outcomes.append(outcome)
            if not args.json:
                detail = f"\n        {printable(outcome.detail)}" if outcome.detail else ""
                print(f"{outcome.result:<8}{outcome.clause}: {outcome.wording}{detail}", flush=True)
        xml.write(junit(outcomes))
    result, passed = verdict(outcomes), sum(outcome.result == "pass" for outcome in outcomes)
    if args.json:
        print(json.dumps({"verdict": result, "answerer": link.answerer, "clauses": list(map(asdict, outcomes))}))
    else:
        print(printable(f"{result.upper()}: {passed} of {len(outcomes)} clauses of version 1, on {link.answerer}"))
    return EXIT_STATUS[result]


def _open(args: argparse.Namespace) -> Link:
    if args.rtl or args.top:
        if args.port not in (None, ["icarus"], ["verilator"]):
            raise InputError("with --rtl, --port chooses the simulator: icarus or verilator")
        return rtl_link(args, args.port[0] if args.port else "icarus")
    port = named_port(args)
    if port in BUILT_IN:
        return built_in_link(port, DEFAULT_NODE_ID, full=True)
    if not args.yes:
        question = f"This gives the node on {printable(port)} a throwaway key, which only a reset removes."
        if not sys.stdin.isatty():
            raise InputError(f"{question} Pass --yes to agree.")
        print(f"{question} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("nothing was sent")
    return SerialLink(port, args.baud or DEFAULT_BAUD, rtscts=args.rtscts)
