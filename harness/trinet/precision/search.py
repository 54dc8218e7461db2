"""Finds the lowest rung of the ladder that should pass acceptance, from the search text alone."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trinet.precision.allocation import Ladder
from trinet.precision.clauses import clause_of
from trinet.precision.contract import Contract
from trinet.precision.evidence import Result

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


def lowest_passing(ladder: Ladder, ceiling: int, contract: Contract, measure: Callable[[int], float]) -> int:
    """`measure` gives a rung's load, which passes up to 1. If no rung up to `ceiling` is seen to pass, gives that."""
    wanted = [limit.model_dump()["max"] for name in contract.domain if (limit := contract.limits(name).get("mean_kl"))]
    failing, passing = -1, ceiling + 1
    rung = min(ladder.rung_for(min(wanted, default=2 * FIRST_KL) / 2), ceiling)
    before: tuple[float, float] | None = None
    for _ in range(contract.evidence.search_trials):
        load = measure(rung)
        failing, passing = (failing, rung) if load <= 1 else (rung, passing)
        if CLOSE_ENOUGH <= load <= 1 or passing - failing == 1:
            break
        # A load grows as a power of the KL: the first for KL itself, about the square root for disagreement.
        point = math.log(max(ladder.predicted_kl[rung], 1e-300)), math.log(load)
        power = (point[1] - before[1]) / (point[0] - before[0]) if before and before[0] != point[0] else 1
        target = ladder.predicted_kl[rung] * (AIM / load) ** (1 / min(max(power, 0.3), 1.5))
        rung, before = min(max(ladder.rung_for(target), failing + 1), passing - 1), point
    return min(passing, ceiling)
