"""The options and the closing report that `generate` and `score` share."""

import argparse
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from trinet.cli.display import warn
from trinet.cli.ending import ENDING
from trinet.cli.log_options import add_challenge_option, log_line
from trinet.cli.model_options import add_model_options, precision_line
from trinet.cli.options import add_connection_options, add_json_option, connection_from
from trinet.cli.output_file import require_writable, whole_file
from trinet.core.errors import EXIT_STATUS, InputError
from trinet.core.task import Task
from trinet.engine.base import Engine
from trinet.engine.cpu import CpuEngine
from trinet.engine.matmul import MATMULS
from trinet.inference.generation import Generation
from trinet.inference.scoring import Scoring
from trinet.inference.text_work import TextWork
from trinet.model.types import model_in_words
from trinet.runner.connection import PROTOCOLS
from trinet.runner.outcome import Outcome, carry_out

if TYPE_CHECKING:
    from trinet.log.signing import SigningKey

RETRIES = 3


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model_options(parser)
    add_connection_options(parser, RETRIES)
    add("--protocol", type=str.lower, choices=PROTOCOLS, help="(default: the fastest that the node has)")
    add("--matmul", type=str.lower, choices=MATMULS, help="for the port cpu: a routine in place of the packed kernel")
    parser.epilog = "--port also takes cpu, which uses no node."


def add_text_options(parser: argparse.ArgumentParser) -> None:
    add_engine_options(parser)
    add_challenge_option(parser)
    add_json_option(parser)


def on_chosen_port(args: argparse.Namespace, work: Callable[[Engine], object], task: Task) -> Outcome:
    ENDING.task = task
    return carry_out(work, connection_from(args, args.protocol), task, cpu_from(args))


def cpu_from(args: argparse.Namespace) -> Callable[[], Engine]:
    return partial(CpuEngine, MATMULS.get(args.matmul))


def require_new_statement(path: Path | None, log: Path | None = None) -> None:
    """Before the work, so that none is lost and no evidence is written over."""
    if path and (os.path.lexists(path) or (log and path.resolve() == log.resolve())):
        raise InputError(f"--statement is {path}, which exists or is the log; name a new file")
    if path:
        require_writable(path)


def write_statement(
    path: Path | None, work: Generation | Scoring, outcome: Outcome, key: "SigningKey | None", root: str | None = None
) -> str | None:
    """Only work that passed gets one."""
    if path is None or outcome.verdict != "pass":
        return None
    from trinet.log.signing import SigningKey
    from trinet.log.statement import Statement

    with whole_file(path) as file:
        file.write(msgspec.json.encode(Statement.of(work, key or SigningKey(), root)) + b"\n")
    return str(path)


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
        print(json.dumps(outcome.facts("token", tokens) | figures | facts | work.commitments()))
    else:
        verdict, name = outcome.verdict.upper(), model_in_words(model.name, model.rounded_to)
        lines = [
            f"logits    sha256 {work.logits_sha256}",
            f"checks    {tally.receipts:,} receipts with {probes:,} conformance probes, {tally.retries:,} retries",
            f"traffic   {tally.bytes_sent:,} bytes sent and {tally.bytes_received:,} received",
            *outcome.memory_lines,
            *([f"energy    {outcome.energy.describe('token', tokens)}"] if outcome.energy else []),
            *log_line(figures.get("log")),
            *([f"statement {figures['statement']}"] if figures.get("statement") else []),
            *precision_line(figures.get("certificate")),
            f"{verdict}: {result} in {outcome.seconds:.2f} s, model {name}, on {outcome.answerer}",
        ]
        show(*lines)
    return status
