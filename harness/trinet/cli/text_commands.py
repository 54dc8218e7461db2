"""The options and the closing report that `generate` and `score` share."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from trinet.cli.display import warn
from trinet.cli.ending import ENDING
from trinet.cli.log_options import add_challenge_option, log_line
from trinet.cli.model_options import add_model_options, precision_line
from trinet.cli.options import add_connection_options, add_json_option, connection_from
from trinet.core.errors import EXIT_STATUS
from trinet.core.task import Task
from trinet.engine.base import Engine
from trinet.engine.cpu import CpuEngine
from trinet.engine.matmul import MATMULS
from trinet.inference.text_work import TextWork
from trinet.model.types import model_in_words
from trinet.runner.connection import PROTOCOLS
from trinet.runner.outcome import Outcome, carry_out

RETRIES = 3


def add_text_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model_options(parser)
    add_connection_options(parser, RETRIES)
    add("--protocol", type=str.lower, choices=PROTOCOLS, help="(default: the fastest that the node has)")
    add("--matmul", type=str.lower, choices=MATMULS, help="for the port cpu: a routine in place of the packed kernel")
    add_challenge_option(parser)
    add_json_option(parser)
    parser.epilog = "--port also takes cpu, which uses no node."


def on_chosen_port(args: argparse.Namespace, work: Callable[[Engine], object], task: Task) -> Outcome:
    ENDING.task = task
    cpu = partial(CpuEngine, MATMULS.get(args.matmul))
    return carry_out(work, connection_from(args, args.protocol), task, cpu)


def conclude(
    work: TextWork, outcome: Outcome, tokens: int, result: str, show: Callable[..., None], as_json: bool, **figures: Any
) -> int:
    """Print the JSON object, or else `show` the lines of a summary with `result` in its last. Give the status."""
    tally, model, probes = outcome.tally, work.model, work.conformance_probes
    for node in outcome.nodes:
        if node.dropped and outcome.verdict == "pass":
            warn(f"the other nodes took over from {node.port}: {node.dropped}")
    if outcome.verdict != "pass":
        stopped = outcome.stopped or f"answers were rejected: {', '.join(tally.rejected)}"
        if (failure := work.task.failure) and failure.detail not in stopped:
            warn(str(failure))
        warn(stopped)
    status = ENDING.settle(EXIT_STATUS[outcome.verdict])
    if as_json:
        facts = {"model": model.name, "rounded_to": model.rounded_to, "conformance_probes": probes}
        facts["port"] = ",".join(node.port for node in outcome.nodes) or outcome.port
        print(json.dumps(outcome.facts("token", tokens) | figures | facts | work.statement()))
    else:
        verdict, name = outcome.verdict.upper(), model_in_words(model.name, model.rounded_to)
        lines = [
            f"logits    sha256 {work.logits_sha256}",
            f"checks    {tally.receipts:,} receipts with {probes:,} conformance probes, {tally.retries:,} retries",
            f"traffic   {tally.bytes_sent:,} bytes sent and {tally.bytes_received:,} received",
            *([f"energy    {outcome.energy.describe('token', tokens)}"] if outcome.energy else []),
            *log_line(figures.get("log")),
            *precision_line(figures.get("certificate")),
            f"{verdict}: {result} in {outcome.seconds:.2f} s, model {name}, on {outcome.answerer}",
        ]
        show(*lines)
    return status
