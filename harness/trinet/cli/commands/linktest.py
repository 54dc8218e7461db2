"""`trinet linktest`."""

import argparse
import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict

from trinet.cli.display import warn
from trinet.cli.ending import ENDING
from trinet.cli.options import MAX_BAUD, add_json_option, add_port_options, named_port, split_list, whole_number
from trinet.core.errors import LinkError
from trinet.core.text import printable
from trinet.diagnose.linktest import LineTest, Measurement
from trinet.link.base import MAX_WINDOW_RTSCTS
from trinet.link.serial_port import SerialLink
from trinet.link.usb_bridge import DEFAULT_BAUD, baud_warning
from trinet.runner.built_in import built_in_link, is_built_in
from trinet.session.breaks import Break
from trinet.session.keys import read_keys
from trinet.wire.common import DEFAULT_NODE_ID

# The default, its neighbours among the bridge's rates for boards on an RC oscillator, and the usual build options.
BAUDS = [DEFAULT_BAUD, 1_090_909, 1_200_000, 1_043_478, 1_263_158, 115_200, 921_600, 1_000_000, 1_500_000, 2_000_000]
BAUDS += [3_000_000]
WINDOWS = [1, 8, 24, 26, 30, 64]
TIMEOUT = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_port_options(parser, "one, and not over UDP (default: $TRINET_PORT)", f"default: {TIMEOUT}")
    add = parser.add_argument
    add(
        "--baud",
        type=_numbers(MAX_BAUD),
        action="extend",
        metavar="LIST",
        help="(default: the rates at which boards are found)",
    )
    add("--window", type=_numbers(MAX_WINDOW_RTSCTS), action="extend", metavar="LIST", help=f"(default: {WINDOWS})")
    add("--jobs", type=whole_number(1, 10**8), default=2000, metavar="N", help="for each setting (default: 2000)")
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    port, keys, rows = named_port(args), read_keys(args.keys) if args.keys else {}, []
    has_baud = not is_built_in(port) and not port.startswith("socket://")
    timeout = args.timeout or TIMEOUT
    for baud in args.baud or (BAUDS if has_baud else [DEFAULT_BAUD]):
        if warning := baud_warning(baud):
            warn(warning)
        link = built_in_link(port, DEFAULT_NODE_ID, "small") if is_built_in(port) else None
        with closing(link or SerialLink(port, baud, rtscts=args.rtscts)) as opened:
            try:
                line = LineTest(opened, keys, timeout)
            except Break:
                warn(f"{baud:,} baud: no answer")
                continue
            for window in args.window or WINDOWS:
                result = line.measure(window, args.jobs)
                rows.append({"baud": baud, "clean": result.clean, **asdict(result)})
                if not args.json:
                    print(_describe(baud, result), flush=True)
    clean = any(row["clean"] for row in rows)
    status = ENDING.settle(0 if clean else LinkError.exit_status)
    if args.json:
        print(json.dumps({"port": port, "answerer": opened.answerer, "clean": clean, "settings": rows}))
    else:
        print(printable(f"{'Some' if clean else 'No'} settings ran clean, on {opened.answerer}"))
    return status


def _numbers(most: int) -> Callable[[str], list[int]]:
    def numbers(text: str) -> list[int]:
        return [whole_number(1, most)(item) for item in split_list(text) or [text]]

    return numbers


def _describe(baud: int, result: Measurement) -> str:
    latency = "unknown" if result.latency_ms is None else f"{result.latency_ms:.2f} ms"
    return (
        f"{baud:>9,} baud, window {result.window:>3}: {result.jobs_a_second:>7,.0f} jobs/s, latency {latency}, "
        f"{result.holes} holes, {result.damaged} damaged, longest host pause {result.longest_pause_ms:.1f} ms"
        + ("" if result.tags_checked else " (tags not checked: no key)")
    )
