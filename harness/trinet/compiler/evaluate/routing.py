"""Chooses the router's level and margin, and judges the routed system from the readings of its two levels."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from trinet.compiler.contract.clauses import ROUTED, answered_clause
from trinet.compiler.contract.evidence import Result, Routed
from trinet.compiler.contract.terms import Contract
from trinet.compiler.evaluate.metrics import ANSWERS, by_document, judge
from trinet.compiler.evaluate.readings import Reading
from trinet.inference.router import inside_envelope, recent_margins
from trinet.model.formats.compiled import Route

MARGINS_TRIED = 17
WORTH_ROUTING = 0.95
"""The most work at which the router is on by default. The rest allows for chance."""


def routed_readings(route: Route, low: Sequence[Reading], top: Sequence[Reading]) -> list[Reading]:
    """Exactly what a routed model answers, since the top level starts again from the first token."""
    readings = []
    for below, above in zip(low, top, strict=True):
        inside = _inside(route, below)
        rest = above.tokens[inside:] if route.outside == "escalate" else above.tokens[:0]
        readings.append(below._replace(tokens=np.concatenate([below.tokens[:inside], rest])))
    return readings


def judge_route(
    contract: Contract, route: Route, cost: float, low: Sequence[Reading], top: Sequence[Reading]
) -> Routed:
    """`cost` is the low level's planes as a share of the top's. It is paid in full, as in one batch."""
    text = [reading for reading in low if reading.piece.slice != ANSWERS]
    lengths = np.array([len(reading.tokens) for reading in text])
    inside = np.array([_inside(route, reading) for reading in text])
    left, results = inside < lengths, judge(contract, routed_readings(route, low, top))
    if route.outside == "escalate":
        work = cost + lengths[left].sum() / lengths.sum()
        results.append(Result.exact("work", work, 1))
    else:
        work = cost
        positions = (np.arange(length) >= count for length, count in zip(lengths, inside, strict=True))
        refused = by_document(zip((reading.piece for reading in text), positions, strict=True))
        results.append(answered_clause(contract).judge(refused, int(lengths.sum())))
    named = [replace(result, metric=ROUTED + result.metric) for result in results]
    return Routed(route=route, work=work, escalated=left.mean(), results=named)


def choose_route(
    contract: Contract,
    levels: Sequence[Sequence[Reading]],
    planes: Sequence[float],
    load: Callable[[Sequence[Result]], float],
    fits: Callable[[int], bool],
) -> Route | None:
    """The route with the least work that should keep the contract, or else the one that comes nearest.

    `fits` says whether the budget has room for a level beside the top one.
    """
    ranked = []
    for level, low in enumerate(levels[:-1]):
        for margin in candidate_margins(low):
            outside = contract.escalation.outside
            route = Route(level=level, margin=margin, context=contract.system.context, outside=outside, default=False)
            routed = judge_route(contract, route, planes[level] / planes[-1], low, levels[-1])
            strain = load([result for result in routed.results if result.metric != "routed work"])
            default = strain <= 1 and routed.work <= WORTH_ROUTING and fits(level)
            ranked.append(((not default, max(strain, 1), routed.work), replace(route, default=default)))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def candidate_margins(low: Sequence[Reading]) -> list[int]:
    """None, the values halfway between the sequences' lowest points, and some that most positions fall below."""
    recent = [recent_margins(reading.tokens["margin"]) for reading in low if len(reading.tokens) > 1]
    if not recent:
        return [0]
    shares = np.linspace(0, 1, MARGINS_TRIED)
    lowest = np.quantile([values.min() for values in recent], shares)
    return sorted(
        {0, *map(int, (lowest[1:] + lowest[:-1]) / 2), *map(int, np.quantile(np.concatenate(recent), shares[8::4]))}
    )


def _inside(route: Route, low: Reading) -> int:
    return inside_envelope(low.tokens["margin"], route.margin, route.context)
