"""The six statuses, and the one that a contract and its evidence earn."""

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from trinet.compiler.contract.clauses import ROUTED, Clause, clause_of, least_gain, routed_clauses, top_clauses
from trinet.compiler.contract.evidence import Evidence, Result
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import ACCEPTANCE_SHARE, SHORT_PIECE, wanted_documents
from trinet.compiler.evaluate.ranges import accumulator_bits
from trinet.core.errors import InputError
from trinet.core.text import quoted_name

SPARE_DOCUMENTS = 1.25


class CertificateStatus(StrEnum):
    CERTIFIED = "CERTIFIED"
    DOMAIN_RESTRICTED = "DOMAIN_RESTRICTED"
    PROVISIONAL = "PROVISIONAL"
    UNSAT = "UNSAT"
    UNVERIFIED = "UNVERIFIED"
    REVOKED = "REVOKED"


class Assessment(NamedTuple):
    status: CertificateStatus
    reasons: list[str]

    def __str__(self) -> str:
        return f"{self.status}: {'; '.join(self.reasons)}"


def rejudged(contract: Contract, evidence: Evidence) -> Evidence:
    """The evidence with every clause that the status rests on judged afresh, on the contract's limits.

    Only measurements are taken from the signer. Raises `InputError` if one that the contract needs is missing.
    """
    answers = {"changed_answers": 0} if contract.answers else {}
    levels = [
        replace(
            level,
            gain=least_gain(contract, level.added_kl) if number else None,
            ranges=_judge_exact(accumulator_bits(), level.ranges),
        )
        for number, level in enumerate(evidence.levels)
    ]
    found, routed = levels[-1].results, evidence.routed
    top = _judge_sampled(top_clauses(contract), found) + _judge_exact(answers, found)
    levels[-1] = replace(levels[-1], results=top)
    if routed and routed.route.default:
        exact = answers | ({"work": 1} if contract.escalation.outside == "escalate" else {})
        results = _judge_sampled(routed_clauses(contract), routed.results)
        results += _judge_exact({ROUTED + name: limit for name, limit in exact.items()}, routed.results)
        routed = replace(routed, results=results)
    limits = _judge_exact(contract.exact_limits(), evidence.limits)
    return replace(evidence, levels=levels, routed=routed, limits=limits)


def earned(contract: Contract, evidence: Evidence) -> Assessment:
    """The worst status that any finding calls for. CERTIFIED comes with no reasons."""
    failed = sorted((result for result in evidence.clauses if not result.passed), key=lambda r: r.load(r.bound))
    if unmet := [str(result) for result in failed if result.required and result.refuted]:
        return Assessment(
            CertificateStatus.UNSAT, [f"the nearest miss has {evidence.levels[-1].planes:.2f} planes", *unmet]
        )
    pending = list(_doubts(contract, evidence, [result for result in failed if result.required]))
    restrictions = [
        f"it does not cover the slice {quoted_name(result.slice)}, where {result}"
        for result in failed
        if result.slice and not result.required
    ]
    if evidence.routed and evidence.routed.route.default and contract.escalation.outside == "abstain":
        restrictions.append("it answers only inside the router's envelope")
    if pending:
        return Assessment(CertificateStatus.PROVISIONAL, pending + restrictions)
    return Assessment(
        CertificateStatus.DOMAIN_RESTRICTED if restrictions else CertificateStatus.CERTIFIED, restrictions
    )


def _doubts(contract: Contract, evidence: Evidence, unproved: Sequence[Result]) -> Iterator[str]:
    if any(result.documents is not None and not result.sample for result in evidence.clauses):
        wanted = max(wanted_documents(contract, name) for name in contract.domain)
        yield f"its evidence lacks each document's loss, which a sound bound needs: {_advice(contract, wanted)}"
        return
    needs: dict[str | None, tuple[float, Result]] = {}
    for result in unproved:
        assert result.sample
        count = clause_of(contract, result).documents_needed(result.sample.losses) or math.inf
        needs[result.slice] = max(needs.get(result.slice, (0, result)), (count, result), key=lambda need: need[0])
    for name, (count, result) in needs.items():
        advice = "no practical number would, so loosen that limit"
        if count < math.inf:
            usual = wanted_documents(contract, name) if name else 0
            advice = _advice(contract, max(math.ceil(SPARE_DOCUMENTS * count), usual))
        yield f"{result}, and {result.documents:,} acceptance documents are too few to show it: {advice}"
    for number, level in enumerate(evidence.levels):
        if level.gain is not None and level.gain <= 0:
            yield f"level {number} is not shown to improve on level {number - 1}"


def _advice(contract: Contract, accepted: int) -> str:
    """What gives a slice this many acceptance documents."""
    drawn = min(wanted_documents(contract, name) for name in contract.domain)
    effort = f", with evidence.acceptance_tokens at {SHORT_PIECE * accepted}" * (accepted > drawn)
    return f"{math.ceil(accepted / ACCEPTANCE_SHARE):,} documents in the slice would do{effort}"


def _judge_sampled(clauses: Sequence[Clause], found: Sequence[Result]) -> list[Result]:
    results = []
    for clause in clauses:
        stated = _find(found, clause.metric, clause.slice)
        if stated.sample:
            results.append(clause.judge(stated.sample, stated.tokens))
        else:
            counts = {"documents": stated.documents or 0, "tokens": stated.tokens}
            results.append(clause.result(stated.estimate, stated.bound, **counts))
    return results


def _judge_exact(limits: Mapping[str, float], found: Sequence[Result]) -> list[Result]:
    return [Result.exact(metric, _find(found, metric).estimate, limit) for metric, limit in limits.items()]


def _find(found: Sequence[Result], metric: str, name: str | None = None) -> Result:
    results = [result for result in found if (result.metric, result.slice) == (metric, name)]
    if len(results) != 1:
        where = f" on {quoted_name(name)}" if name else ""
        raise InputError(f"its evidence has {len(results)} results for {metric}{where}, and the contract needs one")
    return results[0]
