"""`trinet generate`."""

import argparse
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from trinet.cli.display import tell
from trinet.cli.log_options import add_log_options, log_facts, signing_key_from
from trinet.cli.model_options import SAMPLING, add_stop_option, assessment_of, model_from
from trinet.cli.options import prompt_text, whole_number
from trinet.cli.request_options import add_request_options, prompt_from, request_options
from trinet.cli.text_commands import add_text_options, conclude, on_chosen_port, require_new_statement, write_statement
from trinet.cli.waiting import first_token_progress, forecast
from trinet.core.errors import InputError
from trinet.core.text import printable
from trinet.engine.base import Engine
from trinet.inference.generation import Generation
from trinet.runner.outcome import Outcome

if TYPE_CHECKING:
    from trinet.log.signing import SigningKey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    prompt = "the text to continue, or to answer if the model has a chat template; - is standard input"
    add("prompt", type=prompt_text, nargs="?", metavar="PROMPT", help=prompt)
    add_request_options(parser)
    add("--seed", type=whole_number(0), metavar="N", help="seed of the sampler (default: from the challenge)")
    add_stop_option(parser)
    add_text_options(parser)
    add_log_options(parser, statement=True)


def main(args: argparse.Namespace) -> int:
    if (prompt := prompt_from(args)) is None:
        raise InputError("give a prompt, - for standard input, or --messages FILE")
    key, model = checked_key(args), model_from(args)
    generation = Generation(model, prompt, **request_options(args), seed=args.seed, challenge=args.challenge)
    log = None
    if args.log:
        from trinet.log.recorder import GenerationLog

        log = GenerationLog(args.log, generation, key)
    with log or nullcontext():
        outcome = on_chosen_port(args, partial(show, generation, args.json, None), generation.task)
    return report(args, generation, outcome, key, log_facts(log, outcome.stopped))


def checked_key(args: argparse.Namespace) -> "SigningKey | None":
    """The key to sign with, once the options that ask for evidence are seen to be usable."""
    if args.seed is not None and args.challenge and args.log:
        raise InputError("in a log, --challenge decides the seed, so it cannot go with --seed")
    require_new_statement(args.statement, args.log)
    return signing_key_from(args)


def show(generation: Generation, quietly: bool, after: Generation | None, engine: Engine) -> None:
    try:
        pieces = generation.stream(engine, after)
        if after is None:
            forecast(generation, engine)
        with first_token_progress(generation, engine):
            first = list(islice(pieces, 1))
        for piece in chain(first, pieces):
            if not quietly:
                print(printable(piece, keep="\n\t"), end="", flush=True)
    finally:
        if generation.text and not quietly:
            print(flush=True)


def report(
    args: argparse.Namespace,
    generation: Generation,
    outcome: Outcome,
    key: "SigningKey | None",
    logged: dict[str, Any] | None,
    lines: Callable[..., None] = tell,
) -> int:
    request = generation.request
    seed = f" from seed {request.seed}" if request.temperature else ""
    count = "1 token" if len(generation.tokens) == 1 else f"{len(generation.tokens):,} tokens"
    use = {name: getattr(request, name) for name in SAMPLING}
    figures = {"log": logged, "certificate": assessment_of(generation.model, len(generation.sequence), **use)}
    statement = write_statement(args.statement, generation, outcome, key, logged["root"] if logged else None)
    result = count + seed + _routing(generation)
    return conclude(
        generation, outcome, len(generation.tokens), result, lines, args.json, statement=statement, **figures
    )


def _routing(generation: Generation) -> str:
    router, left_at = generation.model.router, generation.left_envelope_at
    return f" (the router chose to {router.outside} at position {left_at:,})" if router and left_at is not None else ""
