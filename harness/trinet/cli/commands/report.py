"""`trinet report`."""

import argparse
import os
import shlex
from pathlib import Path

from trinet.audit.page import render_report
from trinet.audit.verdict import Verdict
from trinet.cli.commands import audit
from trinet.cli.display import warn
from trinet.cli.output_file import require_suffix, whole_file
from trinet.core.errors import InputError
from trinet.core.text import printable

NOT_REPEATED = ("log", "out", "json", "keys", "main")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    audit.add_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="the page, named *.html (default: LOG.html)")


def main(args: argparse.Namespace) -> int:
    out = args.out or Path(f"{args.log}.html")
    require_suffix("--out", out, ".html", ".htm")
    if out.exists() and out.samefile(args.log):
        raise InputError(f"--out is the log itself, {out}")
    verdict = None
    try:
        with whole_file(out) as page:
            verdict = audit.verdict_from(args)
            page.write(render_report(verdict, _command(args, verdict)).encode())
    except (InputError, KeyboardInterrupt):
        if verdict and verdict.failure:
            audit.conclude(verdict, args.json)
        raise
    warn(f"wrote {out}")
    return audit.conclude(verdict, args.json)


def _command(args: argparse.Namespace, verdict: Verdict) -> str:
    """Repeats this audit with the root pinned. Files go by their names alone, and no text comes from the log."""
    stated = vars(args) | {"root": args.root or verdict.root, "planes": args.planes if args.model else None}
    for name in ("model", "tokenizer", "public_key", "messages"):
        if (path := stated[name]) and Path(path).exists():
            stated[name] = Path(path).absolute().name
    repeated = [(name, value) for name in ("stop_token", "stop") for value in stated.pop(name, None) or ()]
    options = (_option(name, value) for name, value in [*stated.items(), *repeated] if name not in NOT_REPEATED)
    return " ".join(map(_quoted, ["trinet", "audit", f"./{args.log.name}", *filter(None, options)]))


def _quoted(word: str) -> str:
    """A page shows control characters as escapes, so a word that has any goes in the shell's own."""
    if printable(word, keep="\n\t") == word:
        return shlex.quote(word)
    spelt = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(spelt)}'"


def _option(name: str, value: object) -> str | None:
    match name, value:
        case "layers", None:
            value = "all"
        case "chat", _:
            return "--chat" if value else "--raw"
        case _, True:
            return f"--{name.replace('_', '-')}"
        case ("sample", 0) | (_, None | False):
            return None
        case _, bytes() as raw:
            value = raw.hex()
        case _, list() as items:
            value = ",".join(map(str, items))
    return f"--{name.replace('_', '-')}={value}"
