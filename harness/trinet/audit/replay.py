"""What the auditor needs from each kind of work."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from trinet.audit.ledger import Ledger, RowCounts
from trinet.audit.products import ProductCheck
from trinet.audit.tags import TagCheck
from trinet.core.matrix import Matrix
from trinet.log.records import End, Position, ReceiptRecord, Results


class Claim(ABC):
    """What a log or a statement says was asked, for comparing with what the auditor expects."""

    work: str
    """The command that does this kind of work."""
    facts: dict[str, Any]
    """The plan, under the names by which an auditor can state it."""
    usual: dict[str, Any]
    """Those facts as the command chooses them, when it is given no option."""
    seeded: bool
    """Whether the seed makes any difference."""
    seed_from_challenge: bool
    caveats: Sequence[str] = ()
    """What an audit cannot show, whatever is stated."""

    source = "log"
    binds_logits = False
    """Whether the logits' hash depends on the challenge, which then needs no seed to show that the work is fresh."""

    @abstractmethod
    def staleness(self) -> str | None:
        """Why this work could be older than its challenge, even with a seed that is drawn from it."""


class Replay(Claim):
    """Goes through a log's work again, with its results in place of a node. Methods raise `Finding`."""

    ledger: Ledger
    planned: int
    """The vectors that each row is due, at most."""

    def __init__(self, matrices: Sequence[Matrix], products: ProductCheck, tags: TagCheck | None) -> None:
        self.matrices, self._products, self._tags = matrices, products, tags
        self.checked = RowCounts(matrices)

    @abstractmethod
    def add_receipts(self, index: int, receipts: ReceiptRecord) -> None: ...

    @abstractmethod
    def add_results(self, index: int, record: Results | Position) -> None: ...

    def flush(self) -> None:
        """Check whatever has been held back for a batch."""

    @abstractmethod
    def require_whole(self, end: End) -> None:
        """The operator says that the work passed."""

    @abstractmethod
    def coverage(self) -> dict[str, Any]: ...
