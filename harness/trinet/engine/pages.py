"""The host's map of a node's weight memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix, RowsKey
from trinet.core.trits import ACTIVATION_DIGITS, Integers, Trits, cut, largest, pack_fives
from trinet.engine.freivalds import Freivalds
from trinet.engine.work import Stack, stacked_trits
from trinet.wire import v2


class PageSpan(NamedTuple):
    """The rows of a stack that one page holds."""

    stack: Stack
    start: int
    stop: int

    @property
    def key(self) -> "PageKey":
        return tuple(matrix.identity for matrix in self.stack), self.start, self.stop


PageKey = tuple[tuple[RowsKey, ...], int, int]
"""It keeps no matrix alive, so that a page can go once its matrix has."""

# Starting the kernels costs a run hundreds of recomputations, and a small matrix is recomputed as fast as checked.
FREIVALDS_MIN_USES = 256
USES_IN_A_TEXT = 64
"""What one use counts for where the kernels have started already."""
FREIVALDS_MIN_WEIGHTS = 1 << 15


def row_words(stack: Stack) -> int:
    return -(-stack[0].columns // v2.WORD_TRITS)


def vector_writes(digits: Trits, step: int) -> list[tuple[int, bytes]]:
    """The address and the data of each VECTOR request that sends one vector's digits, `step` words each."""
    planes = np.zeros((v2.DIGITS, digits.shape[1]), np.int8)
    planes[: len(digits)] = digits
    packed = pack_fives(cut(planes, v2.WORD_TRITS)).swapaxes(0, 1)
    return [(first, packed[first : first + step].tobytes()) for first in range(0, len(packed), step)]


@dataclass
class Page:
    """Rows that lie together on the node. Offsets are in words from `address`."""

    address: int
    trits: Trits
    packed: bytes
    unchecked: set[int] = field(default_factory=set)
    """Offsets of the spans that may be there from an earlier run."""
    unloaded: set[int] = field(default_factory=set)
    """Offsets of the LOADs that have not been acknowledged."""
    loading: bool = False
    """Whether those have been sent since the last break."""
    uses: int = 0
    _freivalds: Freivalds | None = None

    @property
    def words(self) -> int:
        return len(self.packed) // v2.WORD_BYTES

    def span(self, offset: int, words: int) -> bytes:
        return self.packed[offset * v2.WORD_BYTES : (offset + words) * v2.WORD_BYTES]

    def recompute(self, vector: Integers, rows: slice) -> NDArray[np.int64]:
        return np.asarray(np.einsum("rc,c->r", self.trits[rows], vector.astype(np.int32)), np.int64)

    def passes_freivalds(self, vector: Integers, results: NDArray[np.int64]) -> bool:
        """False also where recomputing is the cheaper check."""
        if self.uses < FREIVALDS_MIN_USES or self.trits.size < FREIVALDS_MIN_WEIGHTS:
            return False
        self._freivalds = self._freivalds or Freivalds(Matrix(0, "page", self.trits), largest(ACTIVATION_DIGITS))
        return self._freivalds.accepts(vector, results)

    def forget_secrets(self) -> None:
        self._freivalds, self.uses = None, 0


class Memory:
    """Pages lie end to end. The newest makes way first, which suits a model that is read round and round."""

    def __init__(self, capacity: int) -> None:
        self.pages: dict[PageKey, Page] = {}
        self._capacity = capacity
        self._used = self._ever_used = 0

    def has_room(self, span: PageSpan) -> bool:
        return self._used + (span.stop - span.start) * row_words(span.stack) <= self._capacity

    def release_unused(self) -> None:
        """Free the newest pages while their matrices are gone."""
        while self.pages and _is_gone(next(reversed(self.pages))):
            self._evict()

    def place(self, span: PageSpan, load_words: int, digest_words: int) -> Page:
        if not self.has_room(span):
            # Pages whose matrices are gone would otherwise keep their places for ever.
            gone = next((index for index, key in enumerate(self.pages) if _is_gone(key)), len(self.pages))
            while len(self.pages) > gone or not self.has_room(span):
                self._evict()
        trits = stacked_trits(*span)
        page = self.pages[span.key] = Page(self._used, trits, pack_fives(cut(trits, v2.WORD_TRITS)).tobytes())
        page.unloaded = set(range(0, page.words, load_words))
        if page.address >= self._ever_used:
            page.unchecked = set(range(0, page.words, digest_words))
        self._used += page.words
        self._ever_used = max(self._ever_used, self._used)
        return page

    def _evict(self) -> None:
        self._used = self.pages.popitem()[1].address


def _is_gone(key: PageKey) -> bool:
    return any(matrix() is None for matrix, _, _ in key[0])
