"""What verification found, as a certificate stores it."""

from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from trinet.core.schema import Record
from trinet.core.text import quoted_name
from trinet.model.formats.compiled import MOST_LEVELS, Route

Losses = list[Annotated[float, Meta(ge=-1e30, le=1e30)]]


class Sample(Record, frozen=True):
    losses: Losses
    """Each document's mean loss over the tokens of its piece."""
    long: Annotated[int, Meta(ge=0)]
    """How many of them, from the first, had a long piece."""


class Result(Record, frozen=True, kw_only=True):
    """One clause. It passes by its bound, never by its estimate."""

    metric: str
    slice: str | None = None
    required: bool = True
    estimate: float
    bound: float
    limit: float
    ideal: float = 0
    at_least: bool = False
    long_estimate: float | None = None
    """On the long pieces alone, which the many short ones would otherwise outvote."""
    ceiling: float | None = None
    """The most that one document's loss counts for in the bound."""
    documents: int | None = None
    """None where nothing was sampled."""
    tokens: int | None = None
    largest_document: int | None = None
    """In tokens. Only certificates of version 1 have it."""
    sample: Sample | None = None
    """What a checker derives the figures from. Only the clauses that the status rests on keep it."""

    @classmethod
    def exact(cls, metric: str, value: float, limit: float) -> "Result":
        return cls(metric=metric, estimate=value, bound=value, limit=limit)

    def allows(self, value: float) -> bool:
        return value >= self.limit if self.at_least else value <= self.limit

    @property
    def refuted(self) -> bool:
        """Whether the limit was seen to be broken, and not only left unproved."""
        # With no sample, nothing shows that more documents would help.
        figures = self.estimate, self.long_estimate, None if self.sample else self.bound
        return not all(self.allows(figure) for figure in figures if figure is not None)

    @property
    def passed(self) -> bool:
        return self.allows(self.bound) and not self.refuted

    def without_sample(self) -> "Result":
        return replace(self, sample=None)

    def load(self, value: float) -> float:
        """How much of the allowance `value` takes: 1 at the limit. With no allowance, any loss counts as 2."""
        if self.limit == self.ideal:
            return 0 if self.allows(value) else 2
        return (value - self.ideal) / (self.limit - self.ideal)

    @property
    def name(self) -> str:
        return self.metric if self.slice is None else f"{self.metric} on {quoted_name(self.slice)}"

    def __str__(self) -> str:
        long = "" if self.long_estimate is None else f"; {self.long_estimate:.4g} on long pieces"
        bound = "" if self.documents is None else f" (bound {self.bound:.4g}{long})"
        side = "least" if self.at_least else "most"
        return f"{self.name} is {self.estimate:.4g}{bound}, against at {side} {self.limit:g}"


class Level(Record, frozen=True, kw_only=True):
    planes: float
    """On average over the block weights, with the levels below it."""
    model_bits: int
    """Of the files that this level needs."""
    weights_sha256: str
    logits_sha256: str
    results: list[Result]
    gain: float | None
    """A lower bound on how much mean KL this level saves on the one below."""
    added_kl: Losses = field(default_factory=list)
    """What it adds to the level below on each document, from which that bound comes."""
    ranges: list[Result]
    """The largest value that any input can drive each accumulator to, against what it holds."""


class Routed(Record, frozen=True):
    route: Route
    work: float
    """Planes multiplied, as a share of the top level's. Work that an escalation throws away is counted."""
    escalated: float
    """The share of sequences that left the envelope."""
    results: list[Result]


class WorstInput(Record, frozen=True):
    kl: float
    tokens: list[int]
    tried: int


class Controls(Record, frozen=True):
    damaged: list[Result]
    equivalent: list[Result]


class Evidence(Record, frozen=True):
    canonical_kl: float
    """How far canonicalising moved the float model."""
    controls: Controls
    levels: Annotated[list[Level], Meta(min_length=1, max_length=MOST_LEVELS)]
    routed: Routed | None
    worst_input: WorstInput
    limits: list[Result]
    """The budget, and the limit on the worst input."""
    tokens_compared: int
    longest_piece: int | None = None
    """In tokens, of the required slices' acceptance text. Where it is not recorded, the contract's context stands."""
    short_piece: Annotated[int, Meta(ge=1)] | None = None
    """The tokens of text in a piece that is not long. Where it is not recorded, none was cut short."""
    chat: bool = False
    """Whether the pieces went through the chat template."""

    @property
    def clauses(self) -> list[Result]:
        """All that the status rests on: the top level, and the router too where it is on by default."""
        routed = self.routed.results if self.routed and self.routed.route.default else []
        ranges = [result for level in self.levels for result in level.ranges]
        return [*self.levels[-1].results, *routed, *self.limits, *ranges]
