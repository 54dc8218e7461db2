"""`trinet estimate`."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from trinet.cli.display import aligned, duration, say
from trinet.cli.model_options import add_model_options, model_from
from trinet.cli.options import add_json_option
from trinet.model.types import Model, model_in_words
from trinet.runner.connection import MAX_PORTS
from trinet.runner.estimate import ETHERNET, NodeSizes, estimate, uart, weights_of
from trinet.wire.node import KINDS, NodeSpec
from trinet_rtl.boards.board import NAMES, find_board

BASIS = "Derived from sizes, for uniform int8 vectors and an infinitely fast host. No figure is from a board."
TIMES = {"first load": "first_load_seconds", "found": "found_seconds", "token": "token_seconds"}
TIMES["prompt token"] = "prompt_token_seconds"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    model = model_from(args)
    builds, weights = list(_estimates(model)), weights_of(model.matrices)
    if args.json:
        print(json.dumps({"model": model.name, "weights": weights, "basis": BASIS, "builds": builds}))
        return 0
    rows = [["board", "build", "link", "nodes", *TIMES, "token on one node"]]
    for build in builds:
        nodes, times = build["nodes"], [build[name] for name in (*TIMES.values(), "one_node_token_seconds")]
        cells = ["-" if seconds is None else duration(seconds) for seconds in times]
        rows.append([build["board"], build["options"], build["link"], f"{nodes:,}" if nodes else "too wide", *cells])
    heading = f"{model_in_words(model.name, model.rounded_to)} has {weights:,} ternary weights in its block matrices."
    limit = f"Times are for as many nodes as hold it, up to the {MAX_PORTS} that a host can use. One node alone pages."
    say(heading, "", *aligned(rows, left=3), "", limit, BASIS)
    return 0


def _builds() -> Iterator[tuple[str, str, NodeSpec]]:
    """Each board's name, the options of `trinet bitstream`, and the node that they give."""
    for board in map(find_board, NAMES):
        has_ethernet = ("rgmii", 0) in board.platform().resources
        node, address = ("ethernet", KINDS["ethernet"].ethernet) if has_ethernet else ("resident", None)
        if board.node.has_version_2:
            yield board.name, f"--node {node}", replace(board.node, ethernet=address)
        if full := board.largest:
            yield (
                board.name,
                f"--node {node} --clock {full.clock_hz / 1e6:g} --memory full",
                replace(full, ethernet=address),
            )
        for kind in ("ddr3", "ddr3-32") if board.dram_clock_hz else ():
            yield board.name, f"--node {kind}", replace(KINDS[kind], clock_hz=board.dram_clock_hz)
            yield board.name, f"--node {kind} --clock {KINDS[kind].clock_hz / 1e6:g}", KINDS[kind]


def _estimates(model: Model) -> Iterator[dict[str, Any]]:
    for board, options, spec in _builds():
        for line in [ETHERNET] * bool(spec.ethernet) + [uart(spec.baud)]:
            found, alone = (estimate(model, NodeSizes.of(spec), line, nodes) for nodes in (None, 1))
            times = {name: value for name, value in asdict(found).items() if name.endswith("_seconds")}
            times["first_load_seconds"] = found.test_seconds + found.load_seconds
            if not found.nodes_needed or found.nodes_needed > MAX_PORTS:
                times = dict.fromkeys(times)
            times["one_node_token_seconds"] = alone.token_seconds if found.nodes_needed else None
            yield {"board": board, "options": options, "link": line.name, "nodes": found.nodes_needed, **times}
