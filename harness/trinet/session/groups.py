"""Consecutive requests of one kind, with all that is needed to judge their answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trinet.core.receipts import Receipts
from trinet.wire.common import Answers, Status

BARRIER = None
"""In a plan of groups: wait until all the earlier ones have been settled."""


class RequestGroup(ABC):
    requests: bytes
    request_ends: Sequence[int]
    answer_ends: Sequence[int]
    nonces: NDArray[np.uint32] | NDArray[np.uint64]
    nonce_offset: int
    """Where the nonce starts in an answer."""
    status: Status = Status.OK
    """The status that each answer must have."""
    is_work: bool = False
    """Whether the answers are jobs' receipts. Other requests only prepare the node for those."""
    is_progress: bool = False
    """Whether an accepted answer stays of use after a break, which earns the retries back."""
    signs_state: bool = False
    """Whether a tag also covers the node's memory, as the host believes it to be."""
    spares: int = 0
    """Set by `credit`: accepted answers to jobs that are asked for again, and so are no job's receipt."""

    def __len__(self) -> int:
        return len(self.answer_ends)

    def span(self, index: int) -> slice:
        """Where one answer lies among the group's answer bytes."""
        return slice(self.answer_ends[index - 1] if index else 0, self.answer_ends[index])

    def echo(self, index: int) -> bytes:
        """One nonce, as its answer spells it."""
        return int(self.nonces[index]).to_bytes(self.nonces.itemsize, "little")

    @abstractmethod
    def read(self, raw: bytes) -> Answers: ...

    @abstractmethod
    def messages(self, answers: Answers) -> list[bytes]:
        """What each tag must cover, over the operands that were sent."""

    @abstractmethod
    def wrong(self, answers: Answers, authentic: bool) -> NDArray[np.bool_]:
        """Which answers have a wrong result. `authentic` says that all of them met the other four conditions."""

    @abstractmethod
    def where(self, index: int) -> str:
        """Names one request for a person."""

    def mismatch(self, answers: Answers, index: int) -> str:
        """How one wrong result differs from the right one."""
        return "its result is not the expected one"

    def receipts(self, answers: Answers, count: int) -> Receipts | None:
        """What a log keeps of the first `count` receipts, once they are credited. Only jobs have any."""
        return None

    def credit(self, answers: Answers, accepted: NDArray[np.bool_]) -> None:  # noqa: B027
        """The first `len(accepted)` requests are settled: use the answers that were accepted."""
