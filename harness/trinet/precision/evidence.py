"""What verification found, as a certificate stores it."""

from trinet.model.compiled import Route
from trinet.model.record import Record


class Result(Record):
    """One clause. It passes by its bound, never by its estimate."""

    metric: str
    slice: str | None = None
    required: bool = True
    estimate: float
    bound: float
    limit: float
    ideal: float = 0
    at_least: bool = False
    documents: int | None = None
    """None where nothing was sampled."""
    tokens: int | None = None
    largest_document: int | None = None
    """In tokens."""

    @classmethod
    def exact(cls, metric: str, value: float, limit: float) -> "Result":
        return cls(metric=metric, estimate=value, bound=value, limit=limit)

    def allows(self, value: float) -> bool:
        return value >= self.limit if self.at_least else value <= self.limit

    @property
    def passed(self) -> bool:
        return self.allows(self.bound)

    def load(self, value: float) -> float:
        """How much of the allowance `value` takes: 1 at the limit. With no allowance, any loss counts as 2."""
        if self.limit == self.ideal:
            return 0 if self.allows(value) else 2
        return (value - self.ideal) / (self.limit - self.ideal)

    @property
    def name(self) -> str:
        return self.metric if self.slice is None else f"{self.metric} on {self.slice}"

    def __str__(self) -> str:
        bound = "" if self.documents is None else f" (bound {self.bound:.4g})"
        side = "least" if self.at_least else "most"
        return f"{self.name} is {self.estimate:.4g}{bound}, against at {side} {self.limit:g}"


class Level(Record):
    planes: float
    """On average over the block weights, with the levels below it."""
    model_bits: int
    """Of the files that this level needs."""
    weights_sha256: str
    logits_sha256: str
    results: list[Result]
    gain: float | None
    """A lower bound on how much mean KL this level saves on the one below."""
    ranges: list[Result]
    """The largest value that any input can drive each accumulator to, against what it holds."""


class Routed(Record):
    route: Route
    work: float
    """Planes multiplied, as a share of the top level's. Work that an escalation throws away is counted."""
    escalated: float
    """The share of sequences that left the envelope."""
    results: list[Result]


class WorstInput(Record):
    kl: float
    tokens: list[int]
    tried: int


class Controls(Record):
    damaged: list[Result]
    equivalent: list[Result]


class Evidence(Record):
    canonical_kl: float
    """How far canonicalising moved the float model."""
    controls: Controls
    levels: list[Level]
    routed: Routed | None
    worst_input: WorstInput
    limits: list[Result]
    """The budget, and the limit on the worst input."""
    tokens_compared: int
    longest_piece: int | None = None
    """In tokens, of the required slices' acceptance text. Where it is not recorded, the contract's context stands."""

    @property
    def clauses(self) -> list[Result]:
        """All that the status rests on: the top level, and the router too where it is on by default."""
        routed = self.routed.results if self.routed and self.routed.route.default else []
        ranges = [result for level in self.levels for result in level.ranges]
        return [*self.levels[-1].results, *routed, *self.limits, *ranges]
