"""What an audit found."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from trinet.audit.finding import Finding
from trinet.audit.ledger import Share
from trinet.audit.timeline import Timeline
from trinet.power import Energy


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["pass", "fail", "incomplete"]
    failure: Finding | None
    stopped: str | None
    """Why the log is incomplete, if it is."""
    root: str | None
    signer: str | None
    checkpoint: str | None
    """The last signed note."""
    verifier_key: str | None
    challenge: str | None
    model: str
    """The name of the auditor's own copy."""
    soundness: float
    """The most that the chance can be of passing a log with a wrong result."""
    coverage: dict[str, Any]
    shown: list[str]
    unchecked: list[str]
    nodes: list[Share]
    energy: Energy | None
    """The operator's claim."""
    seconds: float
    timeline: Timeline = field(repr=False)
    certificate: dict[str, Any] | None = None
    """The `status` of a compiled model for this work, and its `reasons`. It has no bearing on the verdict."""

    @property
    def summary(self) -> str:
        """The work that the log covers, in a few words."""
        coverage = self.coverage
        if "work" not in coverage:
            return "no work checked"
        if coverage["work"] == "generate":
            return f"{len(coverage['new_tokens']):,} generated tokens, from {coverage['rows']:,} results"
        matrices = f"{len(coverage['by_matrix'])} matrices by {coverage['vectors']:,} {coverage['act']} vectors"
        return f"{coverage['rows']:,} of {coverage['rows_planned']:,} results of {matrices}"

    @property
    def answerer(self) -> str:
        """What the operator says did the work."""
        claimed = " and ".join(dict.fromkeys(node.answerer for node in self.nodes))
        if claimed:
            return f"said to be on {claimed}"
        return "with no node or board" if self.coverage.get("rows") else "read no further"

    @property
    def plan_in_words(self) -> str:
        plan = {name: self.coverage.get(name) for name in ("matrices", "layers", "tokens", "temperature", "seed")}
        return ", ".join(
            f"{name} {','.join(map(str, value)) if isinstance(value, list) else value}"
            for name, value in plan.items()
            if value is not None
        )

    @property
    def energy_in_words(self) -> str | None:
        if self.energy is None:
            return None
        is_text = "text" in self.coverage
        unit, count = ("token", len(self.coverage["new_tokens"])) if is_text else ("row", self.coverage["rows"])
        return f"the operator's unverified claim: {self.energy.describe(unit, count)}"

    def as_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "timeline"}
        fields["energy"] = self.energy and asdict(self.energy)
        return fields | {"failure": self.failure and vars(self.failure), "nodes": list(map(asdict, self.nodes))}
