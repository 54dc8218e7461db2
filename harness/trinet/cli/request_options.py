"""The options that make up a request for text. `generate` carries them out, and `audit` expects them."""

import argparse
from datetime import date
from pathlib import Path
from typing import Any

from trinet.cli.options import whole_number
from trinet.cli.plan_options import stated_plan
from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.schema import from_json
from trinet.core.text import LONGEST_PROMPT
from trinet.inference.request import DEFAULT_TOKENS, Message, Prompt, conversation

TEXT_PLAN = ("tokens", "temperature", "top_k", "top_p", "stop", "chat", "date")
LARGEST_MESSAGES = 8 * LONGEST_PROMPT


def add_request_options(parser: argparse.ArgumentParser, heading: str = "the request") -> None:
    """An option that is left out has no value, so that `audit` can tell that it was not stated."""
    add = parser.add_argument_group(heading, argument_default=argparse.SUPPRESS).add_argument
    messages = 'a JSON list of {"role", "content"} in place of the prompt; - is standard input'
    add("--messages", default=None, metavar="FILE", help=messages)
    add("--system", default=None, metavar="TEXT", help="a system prompt")
    add("--tokens", type=whole_number(1), metavar="N", help=f"the most new tokens (a text's default: {DEFAULT_TOKENS})")
    add("--temperature", type=float, metavar="T", help="(a text's default: 0, the likeliest token)")
    add("--top-k", type=whole_number(0), metavar="N", help="sample from the N likeliest tokens only")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest tokens that add up to this share")
    add("--stop", action="append", metavar="TEXT", help="end the text before this; repeat it for several")
    add("--raw", action="store_false", dest="chat", help="no chat template, and the prompt may spell special tokens")
    add("--date", type=_date, metavar="YYYY-MM-DD", help="for a template's clock (a text's default: today)")


def prompt_from(args: argparse.Namespace) -> Prompt | None:
    if args.messages is not None and args.prompt is not None:
        raise InputError("give a prompt or --messages, not both")
    if args.messages is not None:
        text = read_text(None if args.messages == "-" else Path(args.messages), LARGEST_MESSAGES)
        problem = f'{args.messages} is not a JSON list of {{"role", "content"}}'
        return conversation(from_json(text, list[Message], problem), args.system)
    if args.prompt is None and args.system is not None:
        raise InputError("--system goes with a prompt or --messages")
    return None if args.prompt is None else conversation(args.prompt, args.system)


def request_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as arguments of `Generation`."""
    given = stated_plan(args, TEXT_PLAN)
    return {"max_tokens" if name == "tokens" else name: value for name, value in given.items()}


def _date(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2025-01-31") from None
