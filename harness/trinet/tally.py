"""What a connection has carried, accepted and rejected so far."""

from collections import Counter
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
    retries: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    """Answers that did not count and were not asked again, by reason. Any entry rules out a pass."""
    failures: list[Failure] = field(default_factory=list)
    """The first few failures, in detail."""

    def describe(self, failure: Failure) -> None:
        if len(self.failures) < DETAILED_FAILURES:
            self.failures.append(failure)
