"""The six statuses, and the one that evidence earns."""

from enum import StrEnum
from typing import NamedTuple

from trinet.precision.bounds import ENOUGH_DOCUMENTS
from trinet.precision.evidence import Evidence


class Status(StrEnum):
    CERTIFIED = "CERTIFIED"
    DOMAIN_RESTRICTED = "DOMAIN_RESTRICTED"
    PROVISIONAL = "PROVISIONAL"
    UNSAT = "UNSAT"
    UNVERIFIED = "UNVERIFIED"
    REVOKED = "REVOKED"


class Standing(NamedTuple):
    status: Status
    reasons: list[str]

    def __str__(self) -> str:
        return f"{self.status}: {'; '.join(self.reasons)}"


def earned(evidence: Evidence) -> Standing:
    """The worst status that any finding calls for. CERTIFIED comes with no reasons."""
    failed = sorted((clause for clause in evidence.clauses if not clause.passed), key=lambda c: c.load(c.bound))
    if unmet := [str(clause) for clause in failed if clause.required]:
        return Standing(Status.UNSAT, [f"the nearest miss has {evidence.levels[-1].planes:.2f} planes", *unmet])
    thin = {clause.slice: clause.documents for clause in evidence.clauses if clause.slice and clause.documents}
    pending = [
        f"the slice {name} has {documents} acceptance documents, and a bound needs {ENOUGH_DOCUMENTS} to be trusted"
        for name, documents in thin.items()
        if documents < ENOUGH_DOCUMENTS
    ]
    pending += [
        f"one document is over a quarter of the acceptance text of the slice {name}, which leaves its bounds too tight"
        for name in dict.fromkeys(
            clause.slice for clause in evidence.clauses if 4 * (clause.largest_document or 0) > (clause.tokens or 0)
        )
    ]
    pending += [
        f"level {number} is not shown to improve on level {number - 1}"
        for number, level in enumerate(evidence.levels)
        if level.gain is not None and level.gain <= 0
    ]
    restrictions = [f"it does not cover the slice {clause.slice}, where {clause}" for clause in failed]
    if evidence.routed and evidence.routed.route.default and evidence.routed.route.outside == "abstain":
        restrictions.append("it answers only inside the router's envelope")
    if pending:
        return Standing(Status.PROVISIONAL, pending + restrictions)
    return Standing(Status.DOMAIN_RESTRICTED if restrictions else Status.CERTIFIED, restrictions)
