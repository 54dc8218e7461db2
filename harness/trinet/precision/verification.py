"""Judges the exported files on the acceptance text. Nothing that it finds goes back into the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trinet.model.compiled import STRUCTURE, TOKENIZER, Route, level_file, read_compiled
from trinet.model.load import COMPILED_MANIFEST
from trinet.model.types import Shape
from trinet.precision.allocation import Planes, fullest_node, mean_planes
from trinet.precision.bounds import mean_bound
from trinet.precision.contract import Contract
from trinet.precision.corpus import Piece
from trinet.precision.evaluator import Evaluator
from trinet.precision.evidence import Level, Result, Routed, WorstInput
from trinet.precision.metrics import ANSWERS, by_document, judge, risk_of_each
from trinet.precision.progress import Progress
from trinet.precision.ranges import prove_ranges
from trinet.precision.readings import Reading, logits_sha256
from trinet.precision.routing import judge_route, routed_readings
from trinet.precision.worst_input import find_worst_input

STRUCTURAL_FILES = (COMPILED_MANIFEST, STRUCTURE, TOKENIZER)


class Findings(NamedTuple):
    levels: list[Level]
    routed: Routed | None
    worst_input: WorstInput
    limits: list[Result]
    readings: list[Reading]
    """The top level's."""


def verify(
    folder: Path,
    contract: Contract,
    evaluator: Evaluator,
    pieces: Sequence[Piece],
    count: int,
    route: Route | None,
    progress: Progress,
) -> Findings:
    """`count` is the number of levels in the folder."""
    networks = [read_compiled(folder, folder.name, level).network for level in range(count)]
    shape, planes = networks[0].shape, [[matrix.planes for matrix in network.matrices] for network in networks]
    readings: list[list[Reading]] = []
    levels: list[Level] = []
    for number, network in enumerate(networks):
        with progress(f"verify level {number}", "pieces") as step:
            readings.append(evaluator.read(network, pieces, step))
        levels.append(
            Level(
                planes=mean_planes(shape, planes[number]),
                model_bits=file_bits(folder, *STRUCTURAL_FILES, *map(level_file, range(number + 1))),
                weights_sha256=network.sha256,
                logits_sha256=logits_sha256(readings[-1]),
                results=judge(contract, readings[-1]),
                gain=least_gain(contract, *readings[-2:]) if number else None,
                ranges=prove_ranges(network, contract.system.context),
            )
        )
    routed = None
    if route:
        cost = levels[route.level].planes / levels[-1].planes
        routed = judge_route(contract, route, cost, readings[route.level], readings[-1])
    default = route if route and route.default else None

    def read(more: Sequence[Piece]) -> list[Reading]:
        top = evaluator.read(networks[-1], more)
        return routed_readings(default, evaluator.read(networks[default.level], more), top) if default else top

    with progress("search for worst inputs", "rounds"):
        seeds = routed_readings(default, readings[default.level], readings[-1]) if default else readings[-1]
        worst = find_worst_input(read, seeds, shape.vocabulary, contract.evidence.worst_input_rounds)
    limits = budget_results(contract, shape, planes[-1], planes[default.level] if default else None)
    if contract.worst_input_kl:
        limits.append(Result.exact("worst_input_kl", worst.kl, contract.worst_input_kl.max))
    return Findings(levels, routed, worst, limits, readings[-1])


def least_gain(contract: Contract, low: Sequence[Reading], high: Sequence[Reading]) -> float:
    """A lower bound on the mean KL that `high` saves, from the two side by side on each document."""
    pairs = [pair for pair in zip(low, high, strict=True) if pair[0].piece.slice != ANSWERS]
    added = by_document(
        (below for below, _ in pairs), (above.tokens["kl"] - below.tokens["kl"] for below, above in pairs)
    )
    return -mean_bound(added, risk_of_each(contract))


def budget_results(contract: Contract, shape: Shape, top: Planes, routed: Planes | None = None) -> list[Result]:
    """A node keeps the router's level as matrices of its own, beside the top level's."""
    budget, results = contract.budget, []
    if budget.planes:
        results.append(Result.exact("planes", mean_planes(shape, top), budget.planes))
    if budget.nodes:
        fill = fullest_node(shape, [top, routed] if routed else [top], budget.nodes)
        results.append(Result.exact(f"memory of the fullest node of {budget.nodes}", fill, 1))
    return results


def file_bits(folder: Path, *names: str) -> int:
    return 8 * sum((folder / name).stat().st_size for name in names)
