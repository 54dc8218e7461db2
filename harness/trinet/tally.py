"""What a connection has carried, accepted and rejected so far."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

DETAILED_FAILURES = 5


@dataclass(frozen=True)
class Failure:
    reason: str
    where: str
    detail: str


@dataclass
class Tally:
    receipts: int = 0
    """Accepted answers to jobs."""
    setup_receipts: int = 0
    """Accepted answers to requests that prepare the node: SETX, LOAD, VECTOR, DIGEST and the closing probe."""
    retries: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    """Answers that did not count and were not asked again, by reason. Any entry rules out a pass."""
    failures: list[Failure] = field(default_factory=list)
    """The first few failures, in detail."""

    def __add__(self, other: "Tally") -> "Tally":
        total = Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})
        del total.failures[DETAILED_FAILURES:]
        return total

    def accept(self, count: int, is_work: bool) -> None:
        if is_work:
            self.receipts += count
        else:
            self.setup_receipts += count

    def reject(self, reason: str, describe: Callable[[], Failure]) -> None:
        self.rejected[reason] += 1
        if len(self.failures) < DETAILED_FAILURES:
            self.failures.append(describe())
