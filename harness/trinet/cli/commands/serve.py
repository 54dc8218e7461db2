"""`trinet serve`."""

import argparse
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trinet.cli.display import spinner, tell, warn
from trinet.cli.ending import ENDING
from trinet.cli.log_options import add_log_options, signing_key_from
from trinet.cli.model_options import add_stop_option, assessment_of, model_from, precision_line
from trinet.cli.options import whole_number
from trinet.cli.text_commands import add_engine_options, on_chosen_port
from trinet.core.errors import EXIT_STATUS, InputError
from trinet.core.files import read_text
from trinet.core.task import Task
from trinet.engine.base import Engine
from trinet.log.signing import SigningKey
from trinet.model.types import model_in_words
from trinet.server.app import Api
from trinet.server.gate import Gate
from trinet.server.listening import base_url, bind, web_server
from trinet.server.scheduler import Scheduler

CONTEXT = 4096
SHORTEST_KEY = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--listen",
        type=_address,
        default="127.0.0.1:8000",
        metavar="HOST:PORT",
        help="port 0 picks one (default: %(default)s)",
    )
    add(
        "--api-keys",
        type=Path,
        metavar="FILE",
        help="a key on each line, needed off loopback (default: $TRINET_API_KEY)",
    )
    add(
        "--context",
        type=whole_number(2),
        metavar="N",
        help=f"the most tokens in a request (default: {CONTEXT}, if it fits)",
    )
    add(
        "--parallel",
        type=whole_number(1, 256),
        default=16,
        metavar="N",
        help="requests in a pass (default: %(default)s)",
    )
    add(
        "--queue", type=whole_number(0, 4096), default=64, metavar="N", help="more that may wait (default: %(default)s)"
    )
    add_stop_option(parser)
    add_engine_options(parser)
    add_log_options(parser, log=False)


def main(args: argparse.Namespace) -> int:
    keys, key, task = _api_keys(args.api_keys), signing_key_from(args) or SigningKey(), Task()
    with bind(args.listen, has_keys=bool(keys)) as listener:
        model = model_from(args)
        if (args.context or 0) > model.context:
            raise InputError(f"--context is {args.context:,}, and {model.name} holds {model.context:,}")
        model = replace(model, context=args.context or min(CONTEXT, model.context))
        names, _ = {model.name, args.model or model.name}, (model.tokenizer, model.weights_sha256)

        def serve(engine: Engine) -> None:
            scheduler = Scheduler(model, engine, task, args.parallel, warn)
            with spinner("getting ready"):
                scheduler.start()
            try:
                with suppress(KeyboardInterrupt):
                    print(base_url(listener), flush=True)
                    tell(f"model     {model_in_words(model.name, model.rounded_to)}, on {engine.answerer}")
                    tell(f"signer    {key.public}", *precision_line(assessment_of(model)))
                    web_server(Api(scheduler, key, Gate(keys), names, args.queue)).run([listener])
            finally:
                scheduler.stop()

        outcome = on_chosen_port(args, serve, task)
    if outcome.stopped or task.failure:
        warn(outcome.stopped or str(task.failure))
    # A link that broke and was reported on the way is not how the server ended.
    return ENDING.settle(EXIT_STATUS[outcome.verdict] if outcome.stopped or task.failure else 0)


def _address(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"(?:\[?([^\[\]/]*?)\]?:)?([0-9]{1,5})", text.strip())) or int(found[2]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8000")
    return found[1] or "127.0.0.1", int(found[2])


def _api_keys(path: Path | None) -> list[str]:
    text = os.environ.get("TRINET_API_KEY", "") if path is None else read_text(path, 1 << 16)
    keys = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    if (path and not keys) or not all(re.fullmatch(rf"[!-~]{{{SHORTEST_KEY},}}", key) for key in keys):
        raise InputError(
            f"{path or 'TRINET_API_KEY'} needs a key on each line, of {SHORTEST_KEY} or more ASCII characters with no "
            "space; `openssl rand -hex 16` makes one"
        )
    return keys
