"""The options of commands that write a log. What writes it is imported only if they are used."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trinet.cli.display import warn
from trinet.core.challenge import LONGEST_CHALLENGE
from trinet.core.errors import InputError

if TYPE_CHECKING:
    from trinet.log.recorder import Log
    from trinet.log.signing import SigningKey


def hex_bytes(least: int, most: int) -> Callable[[str], bytes]:
    def parse(text: str) -> bytes:
        try:
            value = bytes.fromhex(text.strip().lower().removeprefix("0x"))
        except ValueError:
            value = b""
        if not least <= len(value) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not {f'{least} to ' * (least < most)}{most} bytes in hex")
        return value

    return parse


def add_challenge_option(
    parser: argparse.ArgumentParser, summary: str = "the value that binds the run (default: fresh)"
) -> None:
    parser.add_argument("--challenge", type=hex_bytes(1, LONGEST_CHALLENGE), metavar="HEX", help=summary)


def add_log_options(parser: argparse.ArgumentParser, log: bool = True, statement: bool = False) -> None:
    add = parser.add_argument
    if log:
        add("--log", type=Path, metavar="FILE", help="write a signed log to this new file, for `trinet audit`")
    if statement:
        add("--statement", type=Path, metavar="FILE", help="write a small signed statement to this new file, likewise")
    add("--sign-key", metavar="FILE", help="sign with this key of `trinet keygen --signing` (default: a throwaway)")


def signing_key_from(args: argparse.Namespace) -> "SigningKey | None":
    if args.sign_key is None:
        return None
    if (outputs := [name for name in ("log", "statement") if name in args]) and not any(map(vars(args).get, outputs)):
        raise InputError(f"--sign-key signs a {' or a '.join(outputs)}: name its file with --{' or --'.join(outputs)}")
    from trinet.log.signing import SigningKey

    return SigningKey.read(args.sign_key)


def log_facts(log: "Log | None", stopped: str | None) -> dict[str, Any] | None:
    """What to publish of a closed log. Trouble in writing it is told here, unless that is what stopped the work."""
    if log and log.write_error and str(log.write_error) != stopped:
        warn(str(log.write_error))
    return log.as_json() if log else None


def log_line(log: dict[str, Any] | None) -> list[str]:
    return [f"log       {log['path']}, {log['records']:,} records, root {log['root']}"] if log else []
