"""Options that several commands share."""

import argparse
import math
import os
import re
from collections.abc import Callable
from dataclasses import fields

from trinet.cli.display import warn
from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.text import LONGEST_PROMPT
from trinet.link.base import DEFAULT_WINDOW, MAX_WINDOW
from trinet.link.usb_bridge import DEFAULT_BAUD, baud_warning
from trinet.runner.built_in import ENGINES
from trinet.runner.connection import MAX_SECONDS, Connection
from trinet.session.keys import parse_node_id

MAX_BAUD = 100_000_000


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        digits = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.strip())
        if not re.fullmatch(r"\d[\d_]{0,99}", digits) or not least <= int(digits) <= most:
            bounds = f"of at least {least}" if most == math.inf else f"in {least:,}..{most:,}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {bounds}")
        return int(digits)

    return parse


def seconds(text: str) -> float:
    if not 0 < float(text) <= MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time above 0 and up to {MAX_SECONDS:,} seconds")
    return float(text)


def node_id(text: str) -> int:
    try:
        return parse_node_id(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def prompt_text(text: str) -> str:
    """`-` is standard input, less the line end that closes it."""
    return read_text(None, LONGEST_PROMPT + 1).removesuffix("\n") if text == "-" else text


def split_list(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def add_port_options(
    parser: argparse.ArgumentParser,
    choice: str = "repeat it for several nodes (default: $TRINET_PORT, or virtual)",
    timeout: str = "3, more for a slow node",
) -> None:
    add = parser.add_argument
    ports = f"a device, a pyserial URL, udp://HOST:PORT, or {', '.join(ENGINES)}, each with an optional :KIND"
    add("--port", action="append", help=f"{ports}; {choice}")
    add("--keys", metavar="FILE", help="the key file, which every port but the built-in nodes needs")
    add("--rtscts", action="store_true", help="use hardware flow control, on an adapter that is wired for it")
    add("--timeout", type=seconds, metavar="SECONDS", help=f"silence that counts as a break ({timeout})")


def add_baud_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baud", type=whole_number(1, MAX_BAUD), help=f"the line's rate (default: {DEFAULT_BAUD})")


def add_connection_options(parser: argparse.ArgumentParser, retries: int) -> None:
    add_port_options(parser)
    add_baud_option(parser)
    add = parser.add_argument
    add("--setkey", action="store_true", help="give a node that has no key its key from the key file")
    window = f"jobs in flight, at most {MAX_WINDOW} without --rtscts (default: %(default)s)"
    add("--window", type=whole_number(1), default=DEFAULT_WINDOW, metavar="N", help=window)
    tries = "times in a row to resynchronise and ask again after a link fault (default: %(default)s)"
    add("--retries", type=whole_number(0), default=retries, metavar="N", help=tries)
    add("--power", metavar="RESOURCE", help="read this bench supply through PyVISA, and report the energy used")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def named_port(args: argparse.Namespace) -> str:
    """The one serial port or built-in node of a command that has no default."""
    port, *others = args.port or [os.environ.get("TRINET_PORT")]
    if not port or others or port.lower().startswith("udp://"):
        raise InputError(f"name one serial port with --port, or one of {', '.join(ENGINES)}")
    return str(port)


def connection_from(args: argparse.Namespace, protocol: str | None = None) -> Connection:
    if args.baud and (warning := baud_warning(args.baud)):
        warn(warning)
    stated = {field.name: getattr(args, field.name) for field in fields(Connection) if field.name != "protocol"}
    return Connection(**stated, protocol=protocol)
