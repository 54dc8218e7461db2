"""Judges the exported files on the acceptance text. Nothing that it finds goes back into the model."""

from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trinet.compiler.contract.clauses import least_gain
from trinet.compiler.contract.evidence import Level, Result, Routed, WorstInput
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.metrics import ANSWERS, added_kl, judge
from trinet.compiler.evaluate.ranges import prove_ranges
from trinet.compiler.evaluate.readings import Reading, logits_sha256
from trinet.compiler.evaluate.routing import judge_route, routed_readings
from trinet.compiler.evaluate.worst_input import find_worst_input
from trinet.compiler.progress import Progress
from trinet.compiler.quantise.allocation import Planes, fullest_node, mean_planes
from trinet.model.commitment import weights_sha256
from trinet.model.formats import COMPILED_MANIFEST
from trinet.model.formats.compiled import STRUCTURE, TOKENIZER, Route, level_file, read_compiled
from trinet.model.network import Shape

STRUCTURAL_FILES = (COMPILED_MANIFEST, STRUCTURE, TOKENIZER)
LOWER_LEVEL_DOCUMENTS = 128
"""From each slice, for a level that the status does not rest on."""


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
    default, few = route if route and route.default else None, _first_of_each_slice(pieces)
    readings: list[list[Reading]] = []
    levels: list[Level] = []
    for number, network in enumerate(networks):
        is_top = number == count - 1
        with progress(f"verify level {number}", "pieces") as step:
            readings.append(
                evaluator.read(network, pieces if is_top or (default and default.level == number) else few, step)
            )
        results, added = judge(contract, readings[-1]), added_kl(*readings[-2:]) if number else []
        levels.append(
            Level(
                planes=mean_planes(shape, planes[number]),
                model_bits=file_bits(folder, *STRUCTURAL_FILES, *map(level_file, range(number + 1))),
                weights_sha256=weights_sha256(network),
                logits_sha256=logits_sha256(readings[-1]),
                results=results if is_top else [result.without_sample() for result in results],
                gain=least_gain(contract, added) if number else None,
                added_kl=added,
                ranges=prove_ranges(network, contract.system.context),
            )
        )
    routed = None
    if route:
        cost, low = levels[route.level].planes / levels[-1].planes, readings[route.level]
        top = {reading.piece: reading for reading in readings[-1]}
        routed = judge_route(contract, route, cost, low, [top[reading.piece] for reading in low])
        if not default:
            routed = replace(routed, results=[result.without_sample() for result in routed.results])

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


def _first_of_each_slice(pieces: Sequence[Piece]) -> list[Piece]:
    slices = groupby(pieces, lambda piece: piece.slice)
    return [piece for name, own in slices for piece in islice(own, None if name == ANSWERS else LOWER_LEVEL_DOCUMENTS)]


def budget_results(contract: Contract, shape: Shape, top: Planes, routed: Planes | None = None) -> list[Result]:
    """A node keeps the router's level as matrices of its own, beside the top level's."""
    budget, results = contract.budget, []
    if budget.planes:
        results.append(Result.exact("planes", mean_planes(shape, top), budget.planes))
    if budget.nodes:
        fill = fullest_node(shape, [top, routed] if routed else [top], budget.nodes) / budget.node_kib
        results.append(Result.exact(budget.memory_metric, fill, 1))
    return results


def file_bits(folder: Path, *names: str) -> int:
    return 8 * sum((folder / name).stat().st_size for name in names)
