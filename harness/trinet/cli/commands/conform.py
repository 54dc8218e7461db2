"""`trinet conform`."""

import argparse
import json
import sys
from contextlib import closing
from dataclasses import asdict
from io import BytesIO
from pathlib import Path

from trinet.cli.display import warn
from trinet.cli.ending import ENDING
from trinet.cli.options import add_baud_option, add_json_option, add_port_options, named_port
from trinet.cli.output_file import require_suffix, whole_file
from trinet.cli.rtl_options import add_rtl_options, rtl_link
from trinet.core.errors import EXIT_STATUS, InputError, TrinetError, why_stopped
from trinet.core.text import printable
from trinet.diagnose.conform import ClauseResult, examine, junit, verdict
from trinet.link.base import Link, LocalLink
from trinet.link.serial_port import SerialLink
from trinet.link.usb_bridge import DEFAULT_BAUD
from trinet.runner.connection import BUILT_IN, built_in_link
from trinet.session.channel import DEFAULT_TIMEOUT
from trinet.session.keys import read_keys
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
        outcomes: list[ClauseResult] = []
        try:
            for outcome in examine(
                link, keys, args.timeout or DEFAULT_TIMEOUT, just_powered=isinstance(link, LocalLink)
            ):
                outcomes.append(outcome)
                if outcome.result == "fail":
                    ENDING.settle(EXIT_STATUS["fail"])
                if not args.json:
                    detail = f"\n        {printable(outcome.detail)}" if outcome.detail else ""
                    print(f"{outcome.result:<8}{outcome.clause}: {outcome.wording}{detail}", flush=True)
        except (TrinetError, KeyboardInterrupt) as error:
            if not ENDING.status:
                raise
            warn(why_stopped(error))
        xml.write(junit(outcomes))
    result, results = verdict(outcomes), [outcome.result for outcome in outcomes]
    status, absent = ENDING.settle(EXIT_STATUS[result]), ["SETX", "DOT6"] * ("absent" in results)
    if args.json:
        clauses = list(map(asdict, outcomes))
        print(json.dumps({"verdict": result, "answerer": link.answerer, "absent": absent, "clauses": clauses}))
    else:
        counts = f"{results.count('pass')} of {len(results) - results.count('absent')} clauses of version 1"
        lacks = f", with {' and '.join(absent)} absent" * bool(absent)
        print(printable(f"{result.upper()}: {counts}{lacks}, on {link.answerer}"))
    return status


def _open(args: argparse.Namespace) -> Link:
    if args.rtl or args.top:
        if args.port not in (None, ["icarus"], ["verilator"]):
            raise InputError("with --rtl, --port chooses the simulator: icarus or verilator")
        return rtl_link(args, args.port[0] if args.port else "icarus")
    port = named_port(args)
    if port in BUILT_IN:
        return built_in_link(port, DEFAULT_NODE_ID, "resident")
    if not args.yes:
        question = f"This gives the node on {printable(port)} a throwaway key, which only a reset removes."
        if not sys.stdin.isatty():
            raise InputError(f"{question} Pass --yes to agree.")
        print(f"{question} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("nothing was sent")
    return SerialLink(port, args.baud or DEFAULT_BAUD, rtscts=args.rtscts)
