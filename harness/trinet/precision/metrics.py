"""Turns readings into the contract's metrics, each with its bound."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.precision.bounds import Sample, mean_bound, share_bound
from trinet.precision.contract import Contract
from trinet.precision.evidence import Result
from trinet.precision.readings import Reading

ANSWERS = ""
"""The slice of the pieces that hold protected answers. No slice of a contract has this name."""


def _either_way(sample: Sample, risk: float) -> float:
    return max(mean_bound(sample, risk / 2), mean_bound(sample.negated(), risk / 2))


class Metric(NamedTuple):
    """A mean over tokens of a loss, which is 0 for the reference itself."""

    losses: Callable[[NDArray[Any], Any], NDArray[Any]]
    bound: Callable[[Sample, float], float]
    shown: Callable[[float], float] = float


METRICS = {
    "mean_kl": Metric(lambda tokens, _: tokens["kl"], mean_bound),
    "tail_kl": Metric(lambda tokens, limit: tokens["kl"] > limit.above, share_bound),
    "top1_agreement": Metric(lambda tokens, _: tokens["disagrees"], share_bound, lambda loss: 1 - loss),
    "perplexity_ratio": Metric(
        lambda tokens, _: tokens["added_surprise"], mean_bound, lambda loss: math.exp(min(loss, 99))
    ),
    "calibration_shift": Metric(lambda tokens, _: tokens["added_overconfidence"], _either_way, abs),
}


def risk_of_each(contract: Contract) -> float:
    """Bonferroni's share of the risk, for every clause of the top level and of the router, and each step in level."""
    clauses, levels = sum(len(contract.limits(name)) for name in contract.domain), contract.escalation.levels
    answered = contract.escalation.outside == "abstain"
    return (1 - contract.confidence) / (clauses * min(levels, 2) + answered + levels - 1)


def by_document(readings: Iterable[Reading], losses: Iterable[NDArray[Any]]) -> Sample:
    totals: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
    for reading, values in zip(readings, losses, strict=True):
        totals[reading.piece.document] += values.sum(), len(values)
    return Sample(*np.array(list(totals.values())).T)


def judge(contract: Contract, readings: Sequence[Reading]) -> list[Result]:
    """Every clause on the slices that `readings` come from, and on the protected answers if they are among them."""
    results, risk, slices = [], risk_of_each(contract), defaultdict(list)
    for reading in readings:
        slices[reading.piece.slice].append(reading)
    answers = slices.pop(ANSWERS, [])
    for name, own in slices.items():
        for metric, limit in contract.limits(name).items():
            losses, bound, shown = METRICS[metric]
            sample = by_document(own, (losses(reading.tokens, limit) for reading in own))
            fields = limit.model_dump()
            results.append(
                Result(
                    metric=metric,
                    slice=name,
                    required=contract.domain[name].required,
                    estimate=shown(sample.mean),
                    bound=shown(bound(sample, risk)),
                    limit=fields["min" if "min" in fields else "max"],
                    ideal=shown(0),
                    at_least="min" in fields,
                    documents=len(sample.sums),
                    tokens=int(sample.counts.sum()),
                    largest_document=int(sample.counts.max()),
                )
            )
    if answers:
        results.append(Result.exact("changed_answers", sum(map(_changed, answers)), 0))
    return results


def _changed(reading: Reading) -> bool:
    unanswered = len(reading.tokens) < len(reading.piece.tokens) - 1
    return unanswered or bool(reading.tokens["wrong"][reading.piece.first :].any())
