"""`trinet run`."""

import argparse
import json
from dataclasses import replace

from trinet.cli.model_options import add_model_options, model_from
from trinet.cli.options import add_connection_options, add_json_option, connection_from, split_list, whole_number
from trinet.cli.progress import progress_bar
from trinet.cli.text import printable, warn
from trinet.connection import PROTOCOLS
from trinet.matrix import KINDS
from trinet.plan import ACTIVATIONS, Plan
from trinet.report import EXIT_STATUS, NodeShare, Report
from trinet.verify import run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model_options(parser)
    add("--matrices", type=_kinds, default=KINDS, metavar="LIST", help=f"all (the default), or of {','.join(KINDS)}")
    add("--layers", type=_layers, metavar="LIST", help="such as 0,1 (default: all)")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--act", type=str.lower, choices=ACTIVATIONS, default="ternary", help="the activations (default: ternary)")
    source("--prompt", metavar="TEXT", help="use this text's real activations, one vector a token")
    add("--vectors", type=whole_number(0), default=2, metavar="N", help="vectors for each matrix (default: 2)")
    add("--seed", type=whole_number(0), metavar="N", help="seed of the vectors, never of the nonces (default: fresh)")
    add("--protocol", type=str.lower, choices=PROTOCOLS, default="mac32", help="(default: mac32)")
    add_connection_options(parser, retries=0)
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    seed = {} if args.seed is None else {"seed": args.seed}
    plan = Plan(args.matrices, args.layers, args.act, args.vectors, **seed)
    connection, model = connection_from(args, args.protocol), model_from(args)
    if args.prompt is not None:
        from trinet.inference.prompt import prompt_tokens

        plan = replace(plan, tokens=prompt_tokens(model, args.prompt))
    with progress_bar("receipts") as show:
        report = run(plan, connection, model, show)
    for failure in report.tally.failures:
        warn(f"rejected ({failure.reason}) at {failure.where}: {failure.detail}")
    if report.stopped and not any(failure.detail in report.stopped for failure in report.tally.failures):
        warn(report.stopped)
    print(json.dumps(report.as_json()) if args.json else "\n".join(map(printable, _table(report) + _summary(report))))
    return EXIT_STATUS[report.verdict]


def _kinds(text: str) -> list[str]:
    return [kind for name in split_list(text) for kind in (KINDS if name == "all" else [name])]


def _layers(text: str) -> list[int] | None:
    return None if split_list(text) == ["all"] else [whole_number(0)(layer) for layer in split_list(text)]


def _table(report: Report) -> list[str]:
    """Exact rows out of all rows, with a line for each layer and a column for each kind of matrix."""
    layers: dict[str, dict[str, str]] = {}
    for matrix in report.matrices:
        layer, kind = matrix.name.split(".")
        mark = "" if matrix.rows_exact == matrix.rows else "!"
        layers.setdefault(layer, {})[kind] = f"{mark}{matrix.rows_exact}/{matrix.rows}"
    kinds = list(next(iter(layers.values())))
    lines = [["layer", *kinds], *([layer, *cells.values()] for layer, cells in layers.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.rjust, line, widths)) for line in lines] + [""]


def _share(node: NodeShare) -> str:
    dropped = f"; dropped: {node.dropped}" if node.dropped else ""
    return f"node      {node.node_id or 'unknown'} on {node.port}: {node.receipts:,} receipts{dropped}"


def _summary(report: Report) -> list[str]:
    tally = report.tally
    rejected = ", ".join(f"{count:,} {reason}" for reason, count in tally.rejected.items()) or "none"
    counts = f"{tally.receipts:,} of {report.jobs:,} receipts, {report.rows_exact:,} of {report.rows:,} rows exact"
    return [
        *map(_share, report.nodes),
        f"protocol  {report.protocol or 'unknown'}",
        f"vectors   {report.act}, seed {report.seed}",
        f"checks    each receipt's status, nonce, node id and tag; {report.check or 'no result was reached'}",
        f"rejected  {rejected}; {tally.retries:,} retries",
        f"traffic   {tally.bytes_sent:,} bytes sent and {tally.bytes_received:,} received in {report.seconds:.2f} s",
        *([f"energy    {report.energy.describe('row', report.rows_exact)}"] if report.energy else []),
        f"{report.verdict.upper()}: {counts}, model {report.model}, on {report.answerer}",
    ]
