"""What a task has carried, accepted and rejected so far."""

from collections import Counter
from dataclasses import dataclass, field

DETAILED_FAILURES = 5
HOLE = "hole"
"""The one reason for rejecting an answer that is no failed check: it never came whole."""


@dataclass(frozen=True)
class Failure:
    reason: str
    where: str
    detail: str

    def __str__(self) -> str:
        return f"rejected ({self.reason}) at {self.where}: {self.detail}"


@dataclass
class Tally:
    receipts: int = 0
    """Accepted answers to jobs."""
    setup_receipts: int = 0
    """Accepted answers that prepare the node, such as LOAD and VECTOR, and those set aside for an overflow."""
    retries: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    """Answers that did not count and were not asked again, by reason. Any entry rules out a pass."""
    failures: list[Failure] = field(default_factory=list)
    """The first few failures, in detail."""

    def __add__(self, other: "Tally") -> "Tally":
        total = Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})
        total._trim_failures()
        return total

    def accept(self, count: int, is_work: bool) -> None:
        if is_work:
            self.receipts += count
        else:
            self.setup_receipts += count

    def describe(self, failure: Failure) -> None:
        self.failures.append(failure)
        self._trim_failures()

    def _trim_failures(self) -> None:
        """Holes make way, so that they cannot crowd out the evidence of a failed check."""
        if len(self.failures) > DETAILED_FAILURES:
            self.failures = sorted(self.failures, key=lambda failure: failure.reason == HOLE)[:DETAILED_FAILURES]
