"""`trinet conform`."""

import argparse
import json
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import asdict
from io import BytesIO
from pathlib import Path

from trinet.cli.display import warn
from trinet.cli.ending import ENDING
from trinet.cli.options import add_baud_option, add_json_option, add_port_options, split_list
from trinet.cli.output_file import require_suffix, whole_file
from trinet.cli.rtl_options import add_rtl_options, rtl_link
from trinet.core.errors import EXIT_STATUS, InputError, TrinetError, why_stopped
from trinet.core.text import printable
from trinet.diagnose.conform import ClauseResult, Examination, clause_names, junit, verdict
from trinet.link.base import Link, LocalLink
from trinet.link.serial_port import SerialLink
from trinet.link.streams import scheme_of
from trinet.link.udp import UdpLink
from trinet.link.usb_bridge import DEFAULT_BAUD
from trinet.runner.built_in import built_in_link, is_built_in
from trinet.session.channel import DEFAULT_TIMEOUT
from trinet.session.keys import read_keys
from trinet.wire.common import DEFAULT_NODE_ID


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_port_options(parser, "repeat it for one node's UART and UDP (default: $TRINET_PORT)")
    add_baud_option(parser)
    add = parser.add_argument
    add("--yes", action="store_true", help="overwrite a device's weights, and give it a throwaway key, without asking")
    add(
        "--only",
        type=split_list,
        action="extend",
        metavar="LIST",
        help="try only these clauses, which cannot give PASS",
    )
    add("--junit", type=Path, metavar="FILE", help="write the results as JUnit XML, named *.xml")
    add_json_option(parser)
    add_rtl_options(parser)


def main(args: argparse.Namespace) -> int:
    keys = read_keys(args.keys) if args.keys else {}
    if args.junit:
        require_suffix("--junit", args.junit, ".xml")
    if unknown := sorted(set(args.only or ()) - clause_names()):
        raise InputError(f"there is no clause {unknown[0]}; `trinet conform --port virtual:ethernet` shows their names")
    examination = Examination(keys, args.timeout or DEFAULT_TIMEOUT, args.only or ())
    with whole_file(args.junit) if args.junit else BytesIO() as xml, ExitStack() as stack:
        links, outcomes = _open(args, stack), list[ClauseResult]()
        try:
            for link in links:
                local = isinstance(link, LocalLink)
                for outcome in examination.over_udp(link) if link.datagrams else examination.over_uart(link, local):
                    outcomes.append(outcome)
                    if outcome.result == "fail":
                        ENDING.settle(EXIT_STATUS["fail"])
                    if not args.json and (outcome.result != "skipped" or outcome.detail):
                        detail = f"\n        {printable(outcome.detail)}" if outcome.detail else ""
                        print(f"{outcome.result:<8}{outcome.clause}: {outcome.wording}{detail}", flush=True)
        except (TrinetError, KeyboardInterrupt) as error:
            if not ENDING.status:
                raise
            warn(why_stopped(error))
        xml.write(junit(outcomes))
    result, results = verdict(outcomes), [outcome.result for outcome in outcomes]
    status, absent = ENDING.settle(EXIT_STATUS[result]), ["SETX", "DOT6"] * ("absent" in results)
    answerer = " and ".join(dict.fromkeys(link.answerer for link in links))
    if args.json:
        found = {"verdict": result, "answerer": answerer, "covered": examination.covered, "absent": absent}
        print(json.dumps(found | {"clauses": list(map(asdict, outcomes))}))
    else:
        covered = " and ".join(", ".join(examination.covered).rsplit(", ", 1))
        counts = f"{results.count('pass')} of {len(results) - results.count('absent')} clauses of {covered}"
        lacks = f", with {' and '.join(absent)} absent" * bool(absent)
        print(printable(f"{result.upper()}: {counts}{lacks}, on {answerer}"))
    return status


def _open(args: argparse.Namespace, stack: ExitStack) -> list[Link]:
    """One node's UART, its UDP port, or the two in that order."""
    if args.rtl or args.top:
        if args.port not in (None, ["icarus"], ["verilator"]):
            raise InputError("with --rtl, --port chooses the simulator: icarus or verilator")
        return [stack.enter_context(closing(rtl_link(args, args.port[0] if args.port else "icarus")))]
    ports = sorted(args.port or filter(None, [os.environ.get("TRINET_PORT")]), key=_is_udp)
    if len(ports) == 1 and is_built_in(ports[0]):
        link = stack.enter_context(closing(built_in_link(ports[0], DEFAULT_NODE_ID, "resident")))
        return [link, *filter(None, [link.network])]
    if list(map(_is_udp, ports)) not in ([False], [True], [False, True]) or is_built_in(ports[0]):
        raise InputError("name a built-in node with --port, or one node's serial port, its udp:// port or both")
    if not args.yes:
        key = "" if _is_udp(ports[0]) else ", and gives it a throwaway key, which only a reset removes"
        question = f"This overwrites the weights of the node on {printable(ports[0])}{key}."
        if not sys.stdin.isatty():
            raise InputError(f"{question} Pass --yes to agree.")
        print(f"{question} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("nothing was sent")
    baud = args.baud or DEFAULT_BAUD
    links = (UdpLink(port) if _is_udp(port) else SerialLink(port, baud, rtscts=args.rtscts) for port in ports)
    return [stack.enter_context(closing(link)) for link in links]


def _is_udp(port: str) -> bool:
    return scheme_of(port) == "udp"
