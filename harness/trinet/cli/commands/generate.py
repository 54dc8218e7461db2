"""`trinet generate`."""

import argparse
from itertools import chain, islice

from trinet.cli.display import spinner, tell
from trinet.cli.log_options import add_log_options, log_facts, signing_key_from
from trinet.cli.model_options import SAMPLING, add_stop_option, assessment_of, model_from
from trinet.cli.options import prompt_text, whole_number
from trinet.cli.request_options import add_request_options, prompt_from, request_options
from trinet.cli.text_commands import add_text_options, conclude, on_chosen_port
from trinet.core.errors import InputError
from trinet.core.text import printable
from trinet.engine.base import Engine
from trinet.inference.generation import Generation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    prompt = "the text to continue, or to answer if the model has a chat template; - is standard input"
    add("prompt", type=prompt_text, nargs="?", metavar="PROMPT", help=prompt)
    add_request_options(parser)
    add("--seed", type=whole_number(0), metavar="N", help="seed of the sampler (default: from the challenge)")
    add_stop_option(parser)
    add_text_options(parser)
    add_log_options(parser)


def main(args: argparse.Namespace) -> int:
    if args.seed is not None and args.challenge and args.log:
        raise InputError("in a log, --challenge decides the seed, so it cannot go with --seed")
    if (prompt := prompt_from(args)) is None:
        raise InputError("give a prompt, - for standard input, or --messages FILE")
    key, model = signing_key_from(args), model_from(args)
    generation = Generation(
        model,
        prompt,
        **request_options(args),
        seed=args.seed,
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
    request = generation.request
    seed = f" from seed {request.seed}" if request.temperature else ""
    count = "1 token" if len(generation.tokens) == 1 else f"{len(generation.tokens):,} tokens"
    use = {name: getattr(request, name) for name in SAMPLING}
    figures = {"log": logged, "certificate": assessment_of(model, positions=len(generation.sequence), **use)}
    result = count + seed + _routing(generation)
    return conclude(generation, outcome, len(generation.tokens), result, tell, args.json, **figures)


def _routing(generation: Generation) -> str:
    router, left_at = generation.model.router, generation.left_envelope_at
    return f" (the router chose to {router.outside} at position {left_at:,})" if router and left_at is not None else ""
