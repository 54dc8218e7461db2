"""What an audit found, and when."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from trinet.audit.ledger import Share
from trinet.core.task import Energy, Ruling
from trinet.core.text import quoted
from trinet.log.finding import Finding
from trinet.model.types import model_in_words

BINS = 160


class Timeline:
    def __init__(self) -> None:
        self.bin_microseconds = 1000
        self.microseconds = 0
        self.bins = [Counter[str]() for _ in range(BINS)]

    def add(self, microseconds: int, event: str, count: int = 1) -> None:
        while microseconds >= BINS * self.bin_microseconds:
            merged = [first + second for first, second in zip(self.bins[::2], self.bins[1::2], strict=True)]
            self.bins = merged + [Counter() for _ in merged]
            self.bin_microseconds *= 2
        self.bins[microseconds // self.bin_microseconds][event] += count
        self.microseconds = microseconds

    def total(self, event: str) -> int:
        return sum(counts[event] for counts in self.bins)

    def series(self, event: str) -> list[int]:
        return [counts[event] for counts in self.bins[: self.microseconds // self.bin_microseconds + 1]]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    verdict: Ruling
    failure: Finding | None
    stopped: str | None = None
    """Why the log is incomplete, if it is."""
    root: str | None
    signer: str | None
    checkpoint: str | None = None
    """The last signed note."""
    verifier_key: str | None = None
    challenge: str | None
    model: str
    """The name of the auditor's own copy."""
    soundness: float
    """The most that the chance can be of passing a log with a wrong result."""
    coverage: dict[str, Any]
    shown: list[str]
    unchecked: list[str]
    unstated: list[str]
    """Of the signer, the challenge and the plan, what the auditor did not state."""
    nodes: list[Share] = field(default_factory=list)
    energy: Energy | None = None
    """The operator's claim."""
    seconds: float
    timeline: Timeline = field(default_factory=Timeline, repr=False)
    certificate: dict[str, Any] | None = None
    """The `status` of a compiled model for this work, and its `reasons`. It has no bearing on the verdict."""
    rounded_to: int | None = None
    """The planes to which a float model with no certificate was rounded."""

    @property
    def summary(self) -> str:
        """The work that the log covers, in a few words."""
        coverage = self.coverage
        if "work" not in coverage:
            return "no work checked"
        if coverage["work"] == "score":
            figures = "bits_per_byte" in coverage and self.verdict == "pass"
            score = (
                "{bits_per_byte:.4f} bits per byte, perplexity {perplexity:.3f}, ".format(**coverage) if figures else ""
            )
            return f"{score}{coverage['scored']:,} scored tokens"
        if "statement" in coverage:
            return f"{len(coverage['new_tokens']):,} generated tokens"
        if coverage["work"] == "generate":
            return f"{len(coverage['new_tokens']):,} generated tokens, from {coverage['rows']:,} results"
        matrices = f"{len(coverage['by_matrix'])} matrices by {coverage['vectors']:,} {coverage['act']} vectors"
        return f"{coverage['rows']:,} of {coverage['rows_planned']:,} results of {matrices}"

    @property
    def answerer(self) -> str:
        """What the operator says did the work, in our words."""
        if "statement" in self.coverage:
            return "by a statement, which shows the text and not what computed it"
        claimed = " and ".join(sorted({_kind_of(node.answerer) for node in self.nodes}))
        if claimed:
            return f"said to be on {claimed}"
        return "with no node or board" if self.coverage.get("rows") else "read no further"

    @property
    def headline(self) -> str:
        """All of the verdict's line but its first word. None of it comes from the log as text."""
        caveat = f"; {none_stated(self.unstated)}" if self.unstated else ""
        return f"{self.summary}, model {model_in_words(self.model, self.rounded_to)}, {self.answerer}{caveat}"

    @property
    def plan_in_words(self) -> str:
        plan = {name: self.coverage.get(name) for name in ("matrices", "layers", "tokens", "temperature", "seed")}
        plan |= {"top-k": self.coverage.get("top_k") or None, "date": self.coverage.get("date")}
        plan["top-p"] = None if self.coverage.get("top_p") == 1 else self.coverage.get("top_p")
        plan["stop"] = [quoted(ascii(stop)[1:-1], 20) for stop in self.coverage.get("stop", ())] or None
        return ", ".join(
            f"{name} {','.join(map(str, value)) if isinstance(value, list) else value}"
            for name, value in plan.items()
            if value is not None
        )

    @property
    def turns(self) -> list[tuple[str, str]]:
        """A text's prompt, or each of its messages under its role."""
        prompt = self.coverage["prompt"]
        return [("prompt", prompt)] if isinstance(prompt, str) else [(turn["role"], turn["content"]) for turn in prompt]

    @property
    def energy_in_words(self) -> str | None:
        if self.energy is None:
            return None
        is_text = "text" in self.coverage
        unit, count = ("token", len(self.coverage["new_tokens"])) if is_text else ("row", self.coverage["rows"])
        claim = replace(
            self.energy, supply=quoted(self.energy.supply), problem=self.energy.problem and quoted(self.energy.problem)
        )
        return f"the operator's unverified claim: {claim.describe(unit, count)}"

    def as_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "timeline"}
        fields["energy"] = self.energy and asdict(self.energy)
        return fields | {"failure": self.failure and vars(self.failure), "nodes": list(map(asdict, self.nodes))}


def none_stated(names: list[str]) -> str:
    return f"no {' or '.join(filter(None, [', '.join(names[:-1]), names[-1]]))} was stated"


def _kind_of(answerer: str) -> str:
    if answerer.startswith("a software model"):
        return "a software model (no board took part)"
    return "simulated RTL (no board took part)" if answerer.startswith("RTL simulated") else "a node at a port"
