"""`trinet chat`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import count
from pathlib import Path

from trinet.cli.commands import generate
from trinet.cli.display import tell, warn
from trinet.cli.ending import ENDING
from trinet.cli.log_options import log_facts
from trinet.cli.model_options import model_from
from trinet.cli.options import connection_from
from trinet.cli.request_options import prompt_from, request_options
from trinet.cli.text_commands import cpu_from
from trinet.core.errors import InputError
from trinet.core.text import LONGEST_PROMPT
from trinet.inference.generation import Generation
from trinet.inference.request import Message, messages_of
from trinet.log.recorder import GenerationLog
from trinet.runner.outcome import open_runner

EXAMPLE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    generate.add_arguments(parser)
    parser.description = "Each line of standard input is a turn, after the prompt or the messages if there are any."


def main(args: argparse.Namespace) -> int:
    is_opened = args.prompt is not None or args.messages is not None
    history = list(messages_of(prompt_from(args) or "")) if is_opened else []
    history = history or [Message("system", args.system)] * (args.system is not None)
    key, model, options = generate.checked_key(args), model_from(args), request_options(args)
    options.setdefault("max_tokens", None)
    if not (model.chats and options.get("chat", True)):
        lacking = "--raw leaves it out" if model.chats else f"{model.name} has none; try --model {EXAMPLE_MODEL}"
        raise InputError(f"a chat needs a template, and {lacking}")
    previous, numbers = None, count(1)
    with open_runner(connection_from(args, args.protocol), cpu_from(args)) as runner:
        for turn in _turns(history):
            try:
                text = Generation(model, history + turn, **options, seed=args.seed, challenge=args.challenge)
            except InputError as error:
                # Someone at a terminal can try a shorter turn.
                if not (previous and sys.stdin.isatty()):
                    raise
                warn(str(error))
                continue
            log = args.log and GenerationLog(_numbered(args.log, next(numbers)), text, key)
            ENDING.task = text.task
            with log or nullcontext():
                outcome = runner.carry_out(partial(generate.show, text, args.json, previous), text.task)
            if status := generate.report(args, text, outcome, key, log_facts(log, outcome.stopped), _last_line):
                return status
            previous, history = text, [*history, *turn, Message("assistant", text.text)]
    return 0


def _last_line(*lines: str) -> None:
    tell(lines[-1])


def _turns(history: list[Message]) -> Iterator[list[Message]]:
    if history and history[-1].role in ("user", "tool"):
        yield []
    for number in count():
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        try:
            if not (
                line := sys.stdin.buffer.readline(4 * LONGEST_PROMPT + 4).decode("utf-8" if number else "utf-8-sig")
            ):
                return
        except UnicodeDecodeError as error:
            raise InputError("standard input is not UTF-8 text") from error
        if "\0" in line:
            raise InputError("standard input holds a NUL, so it is not UTF-8 text")
        if line.strip():
            yield [Message("user", line.rstrip("\r\n"))]


def _numbered(path: Path, turn: int) -> Path:
    return path if turn == 1 else path.with_name(f"{path.name}.{turn}")
