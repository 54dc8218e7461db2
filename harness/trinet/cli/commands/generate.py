"""`trinet generate`."""

import argparse
from itertools import chain, islice

from trinet.cli.display import spinner, tell
from trinet.cli.log_options import add_log_options, log_facts, signing_key_from
from trinet.cli.model_options import add_stop_option, assessment_of, model_from
from trinet.cli.options import whole_number
from trinet.cli.text_commands import add_text_options, conclude, on_chosen_port
from trinet.core.errors import InputError
from trinet.core.text import printable
from trinet.engine.base import Engine
from trinet.inference.generation import DEFAULT_TOKENS, Generation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", metavar="PROMPT", help="the text to continue, or to answer if the model has a chat template")
    add("--tokens", type=whole_number(1), default=DEFAULT_TOKENS, metavar="N", help="at most (default: %(default)s)")
    add("--temperature", type=float, default=0, metavar="T", help="(default: 0, the likeliest token)")
    add("--seed", type=whole_number(0), metavar="N", help="seed of the sampler (default: from the challenge)")
    add("--raw", action="store_true", help="leave out the model's chat template")
    add_stop_option(parser)
    add_text_options(parser)
    add_log_options(parser)


def main(args: argparse.Namespace) -> int:
    if args.seed is not None and args.challenge and args.log:
        raise InputError("in a log, --challenge decides the seed, so it cannot go with --seed")
    key, model = signing_key_from(args), model_from(args)
    generation = Generation(
        model,
        args.prompt,
        args.tokens,
        temperature=args.temperature,
        seed=args.seed,
        chat=not args.raw,
        challenge=args.challenge,
    )

    def stream(engine: Engine) -> None:
        try:
            pieces = generation.stream(engine)
            with spinner("working towards the first token"):
                first = list(islice(pieces, 1))
            for piece in chain(first, pieces):
                if not args.json:
                    print(printable(piece, keep="\n\t"), end="", flush=True)
        finally:
            if generation.text and not args.json:
                print(flush=True)

    if args.log is None:
        outcome, logged = on_chosen_port(args, stream, generation.task), None
    else:
        from trinet.log.recorder import GenerationLog

        with GenerationLog(args.log, generation, key) as log:
            outcome = on_chosen_port(args, stream, log)
        logged = log_facts(log, outcome.stopped)
    seed = f" from seed {generation.sampler.seed}" if args.temperature else ""
    count = "1 token" if len(generation.tokens) == 1 else f"{len(generation.tokens):,} tokens"
    positions = len(generation.prompt_tokens) + len(generation.tokens) - (generation.ended_by == "length")
    figures = {"log": logged, "certificate": assessment_of(generation.model, positions, args.temperature, not args.raw)}
    result = count + seed + _routing(generation)
    return conclude(generation, outcome, len(generation.tokens), result, tell, args.json, **figures)


def _routing(generation: Generation) -> str:
    router, left_at = generation.model.router, generation.left_envelope_at
    return f" (the router chose to {router.outside} at position {left_at:,})" if router and left_at is not None else ""
