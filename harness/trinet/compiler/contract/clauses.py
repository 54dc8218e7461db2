"""A contract's statistical clauses, and how a sample is judged against one. The compiler and a checker share this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trinet.compiler.contract.bounds import documents_needed, upper_bound
from trinet.compiler.contract.evidence import Result, Sample
from trinet.compiler.contract.terms import Contract
from trinet.core.schema import from_data, to_data

CEILING_FACTOR = 10
"""In a bound, a document's loss counts as at most this many times the limit. A share needs no such cap."""
USUAL_KL = 0.02
ROUTED = "routed "


class Scale(NamedTuple):
    """How a metric relates to its loss, which is 0 for the float model itself."""

    shown: Callable[[float], float] = float
    loss: Callable[[float], float] = float
    is_share: bool = False
    two_sided: bool = False


_SUCCESSES = Scale(lambda loss: 1 - loss, lambda share: 1 - share, is_share=True)
SCALES = {
    "mean_kl": Scale(),
    "tail_kl": Scale(is_share=True),
    "top1_agreement": _SUCCESSES,
    "perplexity_ratio": Scale(lambda loss: math.exp(min(loss, 99)), math.log),
    "calibration_shift": Scale(abs, two_sided=True),
}


@dataclass(frozen=True)
class Clause:
    metric: str
    slice: str | None
    required: bool
    limit: float
    scale: Scale
    risk: float

    @property
    def allowance(self) -> float:
        """The limit, as a loss."""
        return self.scale.loss(self.limit)

    @property
    def ceiling(self) -> float:
        return 1 if self.scale.is_share else CEILING_FACTOR * self.allowance

    def mean(self, losses: Sequence[float]) -> float:
        mean = fmean(losses or [0])
        return abs(mean) if self.scale.two_sided else mean

    def bound(self, losses: Sequence[float], documents: int | None = None) -> float:
        """Never below the plain mean, so that the cap cannot hide a loss that the sample shows."""
        sides = self._sides(losses)
        bounds = (upper_bound(side, self.ceiling, self.risk / len(sides), documents) for side in sides)
        return max(self.mean(losses), *bounds)

    def documents_needed(self, losses: Sequence[float] = (0,)) -> int | None:
        """By default, the fewest that could show the limit: those for a model with no loss at all."""
        sides = self._sides(losses)
        counts = [documents_needed(side, self.ceiling, self.risk / len(sides), self.allowance) for side in sides]
        return max(filter(None, counts)) if all(counts) else None

    def result(self, estimate: float, bound: float, **facts: object) -> Result:
        ideal = self.scale.shown(0)
        own = {"metric": self.metric, "slice": self.slice, "required": self.required, "limit": self.limit}
        figures = {"estimate": estimate, "bound": bound, "ideal": ideal, "at_least": self.scale is _SUCCESSES}
        return from_data(to_data(own | figures | facts), Result, f"a measurement of {self.metric}")

    def judge(self, sample: Sample, tokens: int | None) -> Result:
        shown, losses = self.scale.shown, sample.losses
        return self.result(
            shown(self.mean(losses)),
            shown(self.bound(losses)),
            long_estimate=shown(self.mean(losses[: sample.long])) if sample.long else None,
            ceiling=None if self.scale.is_share else self.ceiling,
            documents=len(losses),
            tokens=tokens,
            sample=sample,
        )

    def _sides(self, losses: Sequence[float]) -> list[Sequence[float]]:
        return [losses, np.negative(losses).tolist()] if self.scale.two_sided else [losses]


def risk_of_each(contract: Contract) -> float:
    """Bonferroni's share of the risk, for every clause of the top level and of the router, and each step in level."""
    clauses, levels = sum(len(contract.limits(name)) for name in contract.domain), contract.escalation.levels
    answered = contract.escalation.outside == "abstain"
    return (1 - contract.confidence) / (clauses * min(levels, 2) + answered + levels - 1)


def slice_clauses(contract: Contract, name: str) -> list[Clause]:
    required, risk = contract.domain[name].required, risk_of_each(contract)
    limits = {metric: to_data(limit) for metric, limit in contract.limits(name).items()}
    return [
        Clause(metric, name, required, limit.get("min", limit.get("max", 0)), SCALES[metric], risk)
        for metric, limit in limits.items()
    ]


def top_clauses(contract: Contract) -> list[Clause]:
    return [clause for name in contract.domain for clause in slice_clauses(contract, name)]


def answered_clause(contract: Contract) -> Clause:
    return Clause("answered", None, True, contract.escalation.min_answered, _SUCCESSES, risk_of_each(contract))


def routed_clauses(contract: Contract) -> list[Clause]:
    abstains = contract.escalation.outside == "abstain"
    clauses = top_clauses(contract) + [answered_clause(contract)] * abstains
    return [replace(clause, metric=ROUTED + clause.metric) for clause in clauses]


def clause_of(contract: Contract, result: Result) -> Clause:
    clauses = routed_clauses(contract) if result.metric.startswith(ROUTED) else top_clauses(contract)
    return next(clause for clause in clauses if (clause.metric, clause.slice) == (result.metric, result.slice))


def fewest_documents(contract: Contract, name: str) -> int:
    """Below this many acceptance documents, not even a model with no loss could meet a slice's limits."""
    return max(clause.documents_needed() or 1 for clause in slice_clauses(contract, name))


def least_gain(contract: Contract, added_kl: Sequence[float], documents: int | None = None) -> float:
    """A lower bound on the mean KL that a level saves, from what it adds on each document to the level below."""
    limits = [clause.limit for clause in top_clauses(contract) if clause.metric == "mean_kl" and clause.limit]
    return -upper_bound(added_kl, CEILING_FACTOR * min(limits, default=USUAL_KL), risk_of_each(contract), documents)
