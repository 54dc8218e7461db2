"""Chooses the planes, the levels and the route. It is given no acceptance text."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from trinet.model.compiled import Route, with_planes
from trinet.model.types import Network
from trinet.precision.allocation import Ladder, mean_planes
from trinet.precision.clauses import fewest_documents, least_gain
from trinet.precision.contract import Contract
from trinet.precision.corpus import Piece, wanted_documents
from trinet.precision.encoder import Encoder
from trinet.precision.evaluator import Evaluator
from trinet.precision.evidence import Result
from trinet.precision.metrics import added_kl, judge
from trinet.precision.progress import Progress
from trinet.precision.readings import Reading
from trinet.precision.routing import choose_route
from trinet.precision.search import forecast_load, lowest_passing, safety_margin
from trinet.precision.verification import LOWER_LEVEL_DOCUMENTS, budget_results
from trinet.precision.worst_input import find_worst_input

BASE_SHARE = 0.7
"""The base's planes, as a share of the top level's."""
WORST_INPUT_ROOM = 1.5
WORTH_TRYING = 1.2


class Design(NamedTuple):
    network: Network
    levels: list[list[int]]
    route: Route | None


class Designer:
    def __init__(
        self,
        contract: Contract,
        encoder: Encoder,
        evaluator: Evaluator,
        pieces: Sequence[Piece],
        accepted: Mapping[str, int],
        progress: Progress,
    ) -> None:
        """`accepted` is the number of acceptance documents in each slice."""
        self._contract, self._encoder, self._evaluator = contract, encoder, evaluator
        self._pieces, self._progress = pieces, progress
        self._shape, self._ladder = evaluator.reference.shape, Ladder(encoder.matrices)
        planned = {name: _planned(contract, name, count) for name, count in accepted.items()}
        self._load = partial(forecast_load, contract, documents=planned)
        self._compared = sum(min(count, LOWER_LEVEL_DOCUMENTS) for count in accepted.values())
        self._trials: dict[int, list[Reading]] = {}

    def design(self) -> Design:
        rung = lowest_passing(self._ladder, self._ladder.highest(self._fits), self._contract, self._try)
        if rung not in self._trials:
            self._try(rung)
        top = self._ladder.planes(rung)
        network, levels, readings = self._encoder.network(top), [top], [self._trials[rung]]
        for planes in self._lower_levels(top):
            if planes != levels[0]:
                found = self._read(f"nest a level of {self._mean(planes):.2f} planes", with_planes(network, planes))
                added = added_kl(found, readings[0])
                if least_gain(self._contract, added, self._compared) > safety_margin(added, self._compared):
                    levels, readings = [planes, *levels], [found, *readings]
        means = [self._mean(planes) for planes in levels]
        with self._progress("route", "margins"):
            route = choose_route(self._contract, readings, means, self._load, lambda low: self._fits(top, levels[low]))
        return Design(network, levels, route)

    def _try(self, rung: int) -> float:
        contract, planes = self._contract, self._ladder.planes(rung)
        with self._progress(f"round to {self._mean(planes):.2f} planes", "matrices") as step:
            network = self._encoder.network(planes, step)
        readings = self._trials[rung] = self._read(f"try {self._mean(planes):.2f} planes", network)
        results = judge(contract, readings)
        if limit := contract.worst_input_kl:
            read, rounds = partial(self._evaluator.read, network), contract.evidence.worst_input_rounds
            worst = find_worst_input(read, readings, self._shape.vocabulary, rounds)
            results.append(Result.exact("worst_input_kl", worst.kl * WORST_INPUT_ROOM, limit.max))
        return self._load(results)

    def _lower_levels(self, top: list[int]) -> list[list[int]]:
        """Evenly spaced in size, downwards."""
        count, size = self._contract.escalation.levels - 1, self._mean(top)

        def within(share: float, planes: list[int]) -> bool:
            return self._mean(planes) <= share * size

        shares = [1 - (1 - BASE_SHARE) * (step + 1) / count for step in range(count)]
        return [self._ladder.planes(self._ladder.highest(partial(within, share))) for share in shares]

    def _read(self, stage: str, network: Network) -> list[Reading]:
        with self._progress(stage, "pieces") as step:
            return self._evaluator.read(network, self._pieces, step)

    def _fits(self, top: list[int], routed: list[int] | None = None) -> bool:
        return all(result.passed for result in budget_results(self._contract, self._shape, top, routed))

    def _mean(self, planes: list[int]) -> float:
        return mean_planes(self._shape, planes)


def _planned(contract: Contract, name: str, accepted: int) -> int:
    """With too few documents no planes could earn a certificate, so they are chosen as if there were enough."""
    return accepted if accepted >= WORTH_TRYING * fewest_documents(contract, name) else wanted_documents(contract, name)
