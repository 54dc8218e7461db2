"""The host's map of a node's weight memory."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix, RowsKey
from trinet.core.trits import ACTIVATION_DIGITS, Integers, Trits, cut, largest, pack_fives, to_digits
from trinet.engine.freivalds import Freivalds
from trinet.engine.work import Stack, stacked_trits
from trinet.wire import v2

PageKey = tuple[tuple[RowsKey, ...], int, int]
"""It keeps no matrix alive, so that a page can go once its matrix has."""

# Drawing the secrets costs many recomputations, and a small matrix is recomputed as fast as checked.
FREIVALDS_MIN_USES = 256
USES_IN_A_TEXT = 64
"""What one use counts for in a text, which will use the page again for each token."""
FREIVALDS_MIN_WEIGHTS = 1 << 15
_ACTIVATIONS = np.roll(np.arange(-largest(v2.DIGITS), largest(v2.DIGITS) + 1), -largest(v2.DIGITS))
_DIGIT_CODES = (256 ** np.arange(v2.DIGITS) @ (to_digits(_ACTIVATIONS, v2.DIGITS) % 3)).astype("<i8")
"""By activation: its digits' codes, a byte each, so that one sum packs five activations' for all six planes."""
_PLACES = 3 ** np.arange(5)


def row_words(stack: Stack) -> int:
    return -(-stack[0].columns // v2.WORD_TRITS)


def vector_writes(vectors: Integers, words: int, step: int) -> list[tuple[int, bytes]]:
    """The address and the data of each VECTOR request, of `step` words, for vectors that lie `words` words apart."""
    count, columns = vectors.shape
    spaced = np.zeros((count, words * v2.WORD_TRITS), np.intp)
    spaced[:, :columns] = vectors
    fives = (_DIGIT_CODES[spaced].reshape(-1, 5) @ _PLACES).view(np.uint8).reshape(count * words, v2.WORD_BYTES, -1)
    # The last vector's padding meets only zeros, so it is not sent.
    packed = fives[: (count - 1) * words - (-columns // v2.WORD_TRITS), :, : v2.DIGITS].swapaxes(1, 2).tobytes()
    size = step * v2.VECTOR_WORD_BYTES
    return [(start // v2.VECTOR_WORD_BYTES, packed[start : start + size]) for start in range(0, len(packed), size)]


@dataclass
class Page(ABC):
    """Rows that lie together on the node. Offsets are in words from `address`."""

    address: int
    words: int
    unchecked: set[int] = field(default_factory=set)
    """Offsets of the spans that may be there from an earlier run."""
    unloaded: set[int] = field(default_factory=set)
    """Offsets of the LOADs that have not been acknowledged."""
    loading: bool = False
    """Whether those have been sent since the last break."""
    uses: int = 0

    def repays_freivalds(self, weights: int) -> bool:
        return self.uses >= FREIVALDS_MIN_USES and weights >= FREIVALDS_MIN_WEIGHTS

    @abstractmethod
    def span(self, offset: int, words: int) -> bytes:
        """What the node's memory should hold."""

    @abstractmethod
    def forget_secrets(self) -> None: ...


class Placeable(Protocol):
    @property
    def key(self) -> PageKey: ...

    @property
    def words(self) -> int: ...

    def page(self, address: int) -> Page: ...


class PageSpan(NamedTuple):
    """The rows of a stack that one page of version 2 holds. Each plane counts as a row."""

    stack: Stack
    start: int
    stop: int

    @property
    def key(self) -> PageKey:
        return tuple(matrix.identity for matrix in self.stack), self.start, self.stop

    @property
    def words(self) -> int:
        return (self.stop - self.start) * row_words(self.stack)

    def page(self, address: int) -> "PlanePage":
        trits = stacked_trits(*self)
        return PlanePage(address, self.words, trits=trits, packed=pack_fives(cut(trits, v2.WORD_TRITS)).tobytes())


@dataclass(kw_only=True)
class PlanePage(Page):
    """It keeps its trits, since each plane's result is checked, and block RAM holds few."""

    trits: Trits
    packed: bytes
    _freivalds: Freivalds | None = None

    def span(self, offset: int, words: int) -> bytes:
        return self.packed[offset * v2.WORD_BYTES : (offset + words) * v2.WORD_BYTES]

    def recompute(self, vector: Integers, rows: slice) -> NDArray[np.int64]:
        return np.asarray(np.einsum("rc,c->r", self.trits[rows], vector.astype(np.int32)), np.int64)

    def passes_freivalds(self, vector: Integers, results: NDArray[np.int64]) -> bool:
        """False also where recomputing is the cheaper check."""
        if not self.repays_freivalds(self.trits.size):
            return False
        self._freivalds = self._freivalds or Freivalds(Matrix(0, "page", self.trits), largest(ACTIVATION_DIGITS))
        return self._freivalds.accepts(vector, results)

    def forget_secrets(self) -> None:
        self._freivalds, self.uses = None, 0


class Memory:
    """Pages lie end to end. The newest makes way first, which suits a model that is read round and round."""

    def __init__(self, capacity: int, is_empty: bool = False) -> None:
        self.pages: dict[PageKey, Page] = {}
        self.capacity, self._used = capacity, 0
        self._unknown_from = capacity if is_empty else 0
        """From here on, an earlier run's weights may lie."""

    def has_room(self, span: Placeable) -> bool:
        return self._used + span.words <= self.capacity

    def living_pages(self) -> list[Page]:
        return [page for key, page in self.pages.items() if not _is_gone(key)]

    def release_unused(self) -> None:
        """Free the newest pages while their matrices are gone."""
        while self.pages and _is_gone(next(reversed(self.pages))):
            self._evict()

    def place(self, span: Placeable, load_words: int, digest_words: int) -> Page:
        if not self.has_room(span):
            # Pages whose matrices are gone would otherwise keep their places for ever.
            gone = next((index for index, key in enumerate(self.pages) if _is_gone(key)), len(self.pages))
            while len(self.pages) > gone or not self.has_room(span):
                self._evict()
        page = self.pages[span.key] = span.page(self._used)
        page.unloaded = set(range(0, page.words, load_words))
        if page.address >= self._unknown_from:
            page.unchecked = set(range(0, page.words, digest_words))
        self._used += page.words
        self._unknown_from = max(self._unknown_from, self._used)
        return page

    def _evict(self) -> None:
        self._used = self.pages.popitem()[1].address


def _is_gone(key: PageKey) -> bool:
    return any(matrix() is None for matrix, _, _ in key[0])
