"""`trinet run`."""

import argparse
import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trinet.cli.display import aligned, progress_bar, warn
from trinet.cli.ending import ENDING
from trinet.cli.log_options import add_challenge_option, add_log_options, log_facts, log_line, signing_key_from
from trinet.cli.model_options import add_model_options, model_from
from trinet.cli.options import add_connection_options, add_json_option, connection_from
from trinet.cli.plan_options import add_plan_options, stated_plan
from trinet.core.challenge import new_challenge
from trinet.core.errors import EXIT_STATUS, InputError
from trinet.core.task import Task
from trinet.core.text import printable
from trinet.engine.workload import Assignment
from trinet.link.streams import scheme_of
from trinet.model.types import Model, model_in_words
from trinet.runner.connection import PROTOCOLS
from trinet.runner.outcome import NodeTraffic
from trinet.verify.job import Report, run
from trinet.verify.plan import Plan

if TYPE_CHECKING:
    from trinet.log.recorder import Log
    from trinet.log.signing import SigningKey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model_options(parser)
    add_plan_options(parser)
    add("--protocol", type=str.lower, choices=PROTOCOLS, help="(default: mac32, or resident over UDP)")
    add_connection_options(parser, retries=0)
    add_challenge_option(parser)
    add_log_options(parser)
    add("--resume", type=Path, metavar="LOG", help="finish this log's run; --log names the longer log")
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    stated = stated_plan(args)
    if "seed" in stated and args.challenge:
        raise InputError("--challenge decides the seed, so it cannot go with --seed")
    if "vectors" in stated and args.prompt is not None:
        raise InputError("--prompt gives one vector a token, so it cannot go with --vectors")
    plan = Plan(**stated, challenge=None if "seed" in stated else args.challenge or new_challenge())
    key, connection, model = signing_key_from(args), connection_from(args), model_from(args)
    has_udp = any(scheme_of(str(port)) == "udp" for port in connection.ports())
    connection = replace(connection, protocol=args.protocol or ("resident" if has_udp else "mac32"))
    if args.prompt is not None:
        from trinet.inference.prompt import prompt_tokens

        plan = replace(plan, tokens=prompt_tokens(model, args.prompt))
    log, plan, left = _open_log(args, plan, model, key)
    ENDING.task = task = log or Task()
    with log or nullcontext(), progress_bar("receipts") as show:
        report = run(plan, connection, model, show, task, left)
    logged = log_facts(log, report.stopped)
    for failure in report.tally.failures:
        warn(str(failure))
    if report.stopped and not any(failure.detail in report.stopped for failure in report.tally.failures):
        warn(report.stopped)
    status, lines = ENDING.settle(EXIT_STATUS[report.verdict]), _table(report) + _summary(report, logged)
    print(json.dumps(report.as_json() | {"log": logged}) if args.json else "\n".join(map(printable, lines)))
    return status


def _open_log(
    args: argparse.Namespace, plan: Plan, model: Model, key: "SigningKey | None"
) -> tuple["Log | None", Plan, list[Assignment] | None]:
    """The log, the plan to carry out, and if it is resumed, what is left of it."""
    if args.log is None:
        if args.resume:
            raise InputError("--resume leaves the old log as it is, so name a new file with --log")
        return None, plan, None
    if args.resume is None:
        from trinet.log.recorder import RunLog

        return RunLog(args.log, plan, model, key), plan, None
    from trinet.audit.expectations import Expectations
    from trinet.audit.resume import ResumedLog

    expect = Expectations(challenge=args.challenge, prompt=args.prompt, plan=stated_plan(args))
    log = ResumedLog(args.log, args.resume, model, key, expect)
    return log, log.plan, log.left


def _table(report: Report) -> list[str]:
    """Exact rows out of all rows, with a line for each layer and a column for each kind of matrix."""
    layers: dict[str, dict[str, str]] = {}
    for matrix in report.matrices:
        layer, kind = matrix.name.split(".")
        mark = "" if matrix.rows_exact == matrix.rows else "!"
        layers.setdefault(layer, {})[kind] = f"{mark}{matrix.rows_exact}/{matrix.rows}"
    kinds = list(next(iter(layers.values())))
    lines = [["layer", *kinds], *([layer, *cells.values()] for layer, cells in layers.items())]
    return [*aligned(lines), ""]


def _share(node: NodeTraffic) -> str:
    dropped = f"; dropped: {node.dropped}" if node.dropped else ""
    return f"node      {node.node_id or 'unknown'} on {node.port}: {node.receipts:,} receipts{dropped}"


def _summary(report: Report, logged: dict[str, Any] | None) -> list[str]:
    tally, name = report.tally, model_in_words(report.model, report.rounded_to)
    rejected = ", ".join(f"{count:,} {reason}" for reason, count in tally.rejected.items()) or "none"
    counts = f"{tally.receipts:,} of {report.jobs:,} receipts, {report.rows_exact:,} of {report.rows:,} rows exact"
    return [
        *map(_share, report.nodes),
        *report.memory_lines,
        f"protocol  {report.protocol or 'unknown'}",
        f"vectors   {report.act}, seed {report.seed}",
        f"checks    each receipt's status, nonce, node id and tag; {report.check or 'no result was reached'}",
        f"rejected  {rejected}; {tally.retries:,} retries",
        f"traffic   {tally.bytes_sent:,} bytes sent and {tally.bytes_received:,} received in {report.seconds:.2f} s",
        *([f"energy    {report.energy.describe('row', report.rows_exact)}"] if report.energy else []),
        *([f"resumed   {report.rows_resumed:,} rows came from the old log"] if report.rows_resumed else []),
        *log_line(logged),
        f"{report.verdict.upper()}: {counts}, model {name}, on {report.answerer}",
    ]
