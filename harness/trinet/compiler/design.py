"""Chooses the planes, the embedding's width, the levels and the route, from the search text alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from trinet.compiler.contract.clauses import clause_of, fewest_documents, least_gain, top_clauses
from trinet.compiler.contract.evidence import Result
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import Piece, wanted_documents
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.metrics import added_kl, judge
from trinet.compiler.evaluate.readings import Reading
from trinet.compiler.evaluate.routing import choose_route
from trinet.compiler.evaluate.verification import LOWER_LEVEL_DOCUMENTS, budget_results
from trinet.compiler.evaluate.worst_input import find_worst_input
from trinet.compiler.progress import Progress, silently
from trinet.compiler.quantise.allocation import PlaneOrder, mean_planes
from trinet.compiler.quantise.encoder import Encoder
from trinet.compiler.quantise.sensitivity import measure_curvature
from trinet.compiler.quantise.token_rows import narrow_rows
from trinet.compiler.reference.float_pass import Reference
from trinet.compiler.reference.symmetry import canonical
from trinet.core.errors import CheckError
from trinet.model.formats.compiled import Route, stored_bits, with_planes
from trinet.model.network import Network, TokenRows

CANONICAL_TOLERANCE = 1e-5
"""Mean KL. Float32's own rounding gives about a hundredth of this."""
BASE_SHARE = 0.7
"""The base's planes, as a share of the top level's."""
WORST_INPUT_ROOM = 1.5
WORTH_TRYING = 1.2
ROWS_SHARE = 1 / 16
"""Of the top level's KL, what narrowing the embedding and the head may add. It costs about 0.03 planes."""
HEAD_SAMPLE = 4096


class Design(NamedTuple):
    network: Network
    levels: list[list[int]]
    route: Route | None


class Trial(NamedTuple):
    network: Network
    readings: list[Reading]
    load: float


def prepare(
    reference: Reference, template: Network, calibration: Sequence[Piece], progress: Progress = silently
) -> tuple[Encoder, float]:
    """Canonicalises, measures and transforms. Also gives the mean KL that canonicalising cost."""
    with progress("canonicalise", "pieces") as step:
        model, plain = canonical(reference), Evaluator(reference)
        moved = max(float(reading.judged["kl"].mean()) for reading in plain.read(model, calibration[:2], step))
        if moved > CANONICAL_TOLERANCE:
            raise CheckError(f"canonicalising changed the model, by a mean KL of {moved:.3g}")
    with progress("measure sensitivity", "tokens") as step:
        curvatures = measure_curvature(model, [piece.tokens[:-1] for piece in calibration], step)
    with progress("transform", "matrices") as step:
        return Encoder(model, curvatures, template, step), moved


class Designer:
    def __init__(
        self,
        contract: Contract,
        encoder: Encoder,
        evaluator: Evaluator,
        calibration: Sequence[Piece],
        pieces: Sequence[Piece],
        accepted: Mapping[str, int],
        progress: Progress,
    ) -> None:
        """`accepted` is the number of acceptance documents in each slice."""
        self._contract, self._encoder, self._evaluator = contract, encoder, evaluator
        self._calibration, self._pieces, self._progress = calibration, pieces, progress
        self._shape, self._order = evaluator.reference.shape, PlaneOrder(encoder.matrices)
        planned = {name: _planned(contract, name, count) for name, count in accepted.items()}
        self._load = partial(forecast_load, contract, documents=planned)
        self._compared = sum(min(count, LOWER_LEVEL_DOCUMENTS) for count in accepted.values())
        self._trials: dict[int, Trial] = {}
        self._rows: dict[str, TokenRows] = {}
        """The embedding and the head, where they have been narrowed."""

    def design(self) -> Design:
        added, trial = self._narrowed(*self._search())
        top = self._order.planes(added)
        network, levels, readings = trial.network, [top], [trial.readings]
        for planes in self._lower_levels(top):
            if planes != levels[0]:
                found = self._read(f"nest a level of {self._mean(planes):.2f} planes", with_planes(network, planes))
                gains = added_kl(found, readings[0])
                if least_gain(self._contract, gains, self._compared) > safety_margin(gains, self._compared):
                    levels, readings = [planes, *levels], [found, *readings]
        means = [self._mean(planes) for planes in levels]
        with self._progress("route", "margins"):
            route = choose_route(self._contract, readings, means, self._load, lambda low: self._fits(top, levels[low]))
        return Design(network, levels, route)

    def _search(self, start: int | None = None) -> tuple[int, Trial]:
        self._trials = {}
        added = lowest_passing(self._order, self._order.most(self._fits), self._contract, self._try, start)
        if added not in self._trials:
            self._try(added)
        return added, self._trials[added]

    def _narrowed(self, added: int, wide: Trial) -> tuple[int, Trial]:
        """With a narrower embedding and head, and the planes that then pass, if the whole is smaller for it."""
        reference = self._evaluator.reference

        def kl_of(candidate: Reference) -> float:
            return _mean_kl(self._read("try a narrower embedding or head", candidate))

        if wide.load <= 1:
            spread = self._calibration[:: 1 + sum(len(piece.tokens) for piece in self._calibration) // HEAD_SAMPLE]
            states = np.concatenate([reference.states(piece.tokens[:-1]) for piece in spread])
            self._rows = narrow_rows(reference, states, ROWS_SHARE * _mean_kl(wide.readings), kl_of)
        if self._rows:
            more, narrow = self._search(added)
            if narrow.load <= 1 and stored_bits(narrow.network) < stored_bits(wide.network):
                return more, narrow
        return added, wide

    def _try(self, added: int) -> float:
        contract, planes = self._contract, self._order.planes(added)
        with self._progress(f"round to {self._mean(planes):.2f} planes", "matrices") as step:
            network = self._encoder.network(planes, step)
        network = replace(network, **self._rows)  # type: ignore[arg-type]
        readings = self._read(f"try {self._mean(planes):.2f} planes", network)
        results = judge(contract, readings)
        if limit := contract.worst_input_kl:
            read, rounds = partial(self._evaluator.read, network), contract.evidence.worst_input_rounds
            worst = find_worst_input(read, readings, self._shape.vocabulary, rounds)
            results.append(Result.exact("worst_input_kl", worst.kl * WORST_INPUT_ROOM, limit.max))
        self._trials[added] = Trial(network, readings, self._load(results))
        return self._trials[added].load

    def _lower_levels(self, top: list[int]) -> list[list[int]]:
        """Evenly spaced in size, downwards."""
        count, size = self._contract.escalation.levels - 1, self._mean(top)

        def within(share: float, planes: list[int]) -> bool:
            return self._mean(planes) <= share * size

        shares = [1 - (1 - BASE_SHARE) * (step + 1) / count for step in range(count)]
        return [self._order.planes(self._order.most(partial(within, share))) for share in shares]

    def _read(self, stage: str, network: Network | Reference) -> list[Reading]:
        with self._progress(stage, "pieces") as step:
            return self._evaluator.read(network, self._pieces, step)

    def _fits(self, top: list[int], routed: list[int] | None = None) -> bool:
        return all(result.passed for result in budget_results(self._contract, self._shape, top, routed))

    def _mean(self, planes: list[int]) -> float:
        return mean_planes(self._shape, planes)


def _mean_kl(readings: Sequence[Reading]) -> float:
    return float(np.mean([reading.judged["kl"].mean() for reading in readings]))


def _planned(contract: Contract, name: str, accepted: int) -> int:
    """With too few documents no planes could earn a certificate, so they are chosen as if there were enough."""
    return accepted if accepted >= WORTH_TRYING * fewest_documents(contract, name) else wanted_documents(contract, name)


SAFETY_ERRORS = 2
"""Standard errors left between the search's forecast and a limit, since acceptance cannot be tried twice."""
CLOSE_ENOUGH, AIM = 0.9, 0.96
FIRST_KL = 0.01


def forecast_load(contract: Contract, results: Sequence[Result], documents: Mapping[str, int]) -> float:
    """The largest share of an allowance that acceptance is likely to show, with so many documents in each slice."""
    return max(*(_load(contract, result, documents) for result in results if result.required), 1e-6)


def safety_margin(losses: Sequence[float], documents: int) -> float:
    """How far the mean of `documents` more may well lie from the mean of these."""
    return float(SAFETY_ERRORS * np.std(losses, ddof=len(losses) > 1) * math.sqrt(1 / len(losses) + 1 / documents))


def _load(contract: Contract, result: Result, documents: Mapping[str, int]) -> float:
    if not (result.sample and (losses := result.sample.losses)):
        return result.load(result.bound)
    clause = clause_of(contract, result)
    count = documents[result.slice] if result.slice else sum(documents.values())
    # What the bound would be with no loss at all is no part of the load, so that the load follows the planes.
    floor = clause.bound([0], count)
    if floor >= clause.allowance:
        return 2 * result.refuted
    load = (clause.bound(losses, count) + safety_margin(losses, count) - floor) / (clause.allowance - floor)
    return max(load, result.load(result.long_estimate or result.ideal))


def lowest_passing(
    order: PlaneOrder, ceiling: int, contract: Contract, measure: Callable[[int], float], start: int | None = None
) -> int:
    """The fewest added planes whose measured load is at most 1, or else `ceiling`. `start` is tried first."""
    wanted = [clause.limit for clause in top_clauses(contract) if clause.metric == "mean_kl"]
    failing, passing = -1, ceiling + 1
    added = min(order.fewest_for(min(wanted, default=2 * FIRST_KL) / 2) if start is None else start, ceiling)
    before: tuple[float, float] | None = None
    for _ in range(contract.evidence.search_trials):
        load = measure(added)
        failing, passing = (failing, added) if load <= 1 else (added, passing)
        if CLOSE_ENOUGH <= load <= 1 or passing - failing == 1:
            break
        # A load grows as a power of the KL: the first for KL itself, about the square root for disagreement.
        point = math.log(max(order.predicted_kl[added], 1e-300)), math.log(load)
        power = (point[1] - before[1]) / (point[0] - before[0]) if before and before[0] != point[0] else 1
        target = order.predicted_kl[added] * (AIM / load) ** (1 / min(max(power, 0.3), 1.5))
        added, before = min(max(order.fewest_for(target), failing + 1), passing - 1), point
    return min(passing, ceiling)
