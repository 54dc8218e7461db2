"""The contract: what must be kept, on which text, how surely, and at what cost. Its schema is published from here."""

from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import asdict, replace

from trinet.core.numeric_contract import CONTRACT
from trinet.core.schema import Record
from trinet.inference.sampler import COLDEST, HOTTEST
from trinet.model.formats.compiled import MOST_LEVELS
from trinet.model.network import Outside

Unit = Literal["file", "paragraph", "line"]
Name = Annotated[str, Meta(min_length=1, max_length=80)]
Share = Annotated[float, Meta(ge=0, le=1)]
TokenCount = Annotated[int, Meta(ge=64, le=1 << 20)]


class AtMost(Record, frozen=True):
    max: Annotated[float, Meta(ge=0)]


class Tail(Record, frozen=True):
    above: Annotated[float, Meta(gt=0)]
    """A token's KL, in nats, past which it counts."""
    max: Share


class Agreement(Record, frozen=True):
    min: Share


class Ratio(Record, frozen=True):
    max: Annotated[float, Meta(ge=1)]


class Protected(Record, frozen=True):
    mean_kl: AtMost | None = None
    """KL of the compiled model's next token from the float model's, in nats, at the contract's temperature."""
    tail_kl: Tail | None = None
    """The share of tokens whose KL is above a level."""
    top1_agreement: Agreement | None = None
    """The share of positions where both models find the same token likeliest."""
    perplexity_ratio: Ratio | None = None
    """The compiled model's perplexity over the float model's."""
    calibration_shift: AtMost | None = None
    """How far overconfidence moves, either way: the likeliest token's probability less how often it is right."""


class Slice(Record, frozen=True):
    files: Annotated[list[str], Meta(min_length=1, max_length=1024)]
    """Paths or glob patterns of UTF-8 texts, relative to the contract."""
    document: Unit = "file"
    """What counts as one independent sample."""
    required: bool = True
    """If false, a failure here gives DOMAIN_RESTRICTED, and the search spends no planes on this slice."""
    protect: Protected = Protected()
    """Limits for this slice, which replace the contract's own for the same metrics."""


class System(Record, frozen=True):
    context: Annotated[int, Meta(ge=2, le=8192)] = 256
    """The longest sequence that is tested, and so covered."""
    temperature: Annotated[float, Meta(ge=0, le=HOTTEST)] = 0
    chat: bool = True
    """Whether prompts go through the model's chat template. If so, the text that is measured does too."""

    def __post_init__(self) -> None:
        if 0 < self.temperature < COLDEST:
            raise ValueError(f"the temperature must be 0, or at least {COLDEST}")


class Answer(Record, frozen=True):
    prompt: str
    tokens: Annotated[int, Meta(ge=1, le=256)] = 8
    """How much of the float model's greedy answer must stay the same."""


class Budget(Record, frozen=True):
    nodes: Annotated[int, Meta(ge=1, le=1024)] | None = None
    """The weights must stay in the memory of this many nodes."""
    node_kib: Annotated[int, Meta(ge=1, le=1 << 20)] = 1272
    """The block RAM that each has for weights. Certificates without this key rest on its default."""
    planes: Annotated[float, Meta(ge=1, le=CONTRACT.plane_limit)] | None = None
    """The most planes a block weight, on average, with all levels counted."""

    @property
    def memory_metric(self) -> str:
        return f"memory of the fullest node of {self.nodes}"


class Escalation(Record, frozen=True):
    levels: Annotated[int, Meta(ge=1, le=MOST_LEVELS)] = 3
    """The most nested levels. With 1 there is no router."""
    outside: Outside = "escalate"
    """What the router does outside its envelope."""
    min_answered: Share = 0.5
    """With abstain: the least share of positions that it must answer."""


class Effort(Record, frozen=True):
    calibration_tokens: TokenCount = 16384
    """From all slices together, in equal shares."""
    search_tokens: TokenCount = 4096
    """From each slice."""
    acceptance_tokens: TokenCount = 8192
    """From each slice. It is exceeded where the limits need more documents."""
    search_trials: Annotated[int, Meta(ge=1, le=32)] = 6
    """The most allocations that the search measures."""
    worst_input_rounds: Annotated[int, Meta(ge=1, le=256)] = 6


class Expiry(Record, frozen=True):
    days: Annotated[int, Meta(ge=1, le=3650)] = 90


class Contract(Record, frozen=True):
    """A precision contract for `trinet compile`."""

    version: Annotated[int, Meta(ge=1, le=1)]
    name: Name
    domain: Annotated[dict[Name, Slice], Meta(min_length=1, max_length=32)]
    protect: Protected = Protected()
    """Limits that hold on every slice."""
    answers: Annotated[list[Answer], Meta(max_length=256)] = field(default_factory=list)
    """Prompts whose answer must not change."""
    worst_input_kl: AtMost | None = None
    """A limit on the mean KL of the worst input that a search finds."""
    system: System = System()
    confidence: Annotated[float, Meta(ge=0.5, le=0.999)] = 0.95
    """That all bounds hold together."""
    budget: Budget = Budget()
    escalation: Escalation = Escalation()
    evidence: Effort = Effort()
    expiry: Expiry = Expiry()

    def limits(self, name: str) -> dict[str, Record]:
        """Each protected metric of a slice, with its limit."""
        both = (*asdict(self.protect).items(), *asdict(self.domain[name].protect).items())
        return {metric: limit for metric, limit in both if limit is not None}

    def exact_limits(self) -> dict[str, float]:
        """The budget and the limit on the worst input, under the names that their results have."""
        limits = {
            "planes": self.budget.planes,
            self.budget.memory_metric: self.budget.nodes and 1,
            "worst_input_kl": self.worst_input_kl and self.worst_input_kl.max,
        }
        return {metric: limit for metric, limit in limits.items() if isinstance(limit, int | float)}

    def promises_as(self, other: "Contract") -> bool:
        """The effort that went into the evidence is no part of the promise."""
        return replace(self, evidence=other.evidence) == other

    def __post_init__(self) -> None:
        if not any(part.required for part in self.domain.values()):
            raise ValueError("at least one slice must be required")
        for name in self.domain:
            if not self.limits(name):
                raise ValueError(f"nothing is protected on the slice {name}: give a metric under protect")
