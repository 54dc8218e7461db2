"""Finds the lowest rung of the ladder that should pass acceptance, from the search text alone."""

import math
from collections.abc import Callable, Sequence

from scipy.special import ndtri

from trinet.precision.allocation import Ladder
from trinet.precision.contract import Contract
from trinet.precision.evidence import Result
from trinet.precision.metrics import risk_of_each

SAFETY_ERRORS = 2
"""Standard errors left between the search's forecast and a limit, since acceptance cannot be tried twice."""
CLOSE_ENOUGH, AIM = 0.9, 0.96
FIRST_KL = 0.01


def forecast_load(contract: Contract, results: Sequence[Result], growth: float) -> float:
    """The largest share of an allowance that acceptance is likely to show, on `growth` times as much text."""
    reach = ndtri(1 - risk_of_each(contract))
    widening = math.sqrt(1 / growth) + SAFETY_ERRORS / reach * math.sqrt(1 + 1 / growth)
    forecasts = (
        result.load(result.estimate + widening * (result.bound - result.estimate))
        for result in results
        if result.required
    )
    return float(max(*forecasts, 1e-6))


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
