"""Pages of version 3: whole rows, each with its planes. They hold no weights, which stay in the model's matrices."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from trinet.core.matrix import Matrix, PackedMatrix
from trinet.core.packing import TILE_ROWS, padded
from trinet.core.trits import ACTIVATION_DIGITS, Int64s, Integers, largest, pack_fives
from trinet.engine.freivalds import Freivalds
from trinet.engine.pages import Page, PageKey, row_words
from trinet.engine.work import Stack
from trinet.wire import v2

CACHED_BYTES = 1 << 16


def padded_words(stack: Stack, burst_words: int) -> int:
    """Of one plane of one row."""
    return padded(row_words(stack), burst_words)


def rows_of(stack: Stack, start: int, stop: int) -> Stack:
    """The parts that hold these rows of a stack, counted with their planes joined."""
    parts = []
    for matrix in stack:
        if max(start, 0) < min(stop, matrix.rows):
            parts.append(matrix.part(max(start, 0), min(stop, matrix.rows)))
        start, stop = start - matrix.rows, stop - matrix.rows
    return tuple(parts)


def exact_product(parts: Stack, vectors: Integers) -> Int64s:
    """Rows by vectors."""
    return np.concatenate([_exact(part, vectors) for part in parts])


def _exact(part: Matrix, vectors: Integers) -> Int64s:
    if not isinstance(part, PackedMatrix):
        return np.asarray(np.einsum("rc,vc->rv", part.weights, vectors.astype(_sum_type(part))), np.int64)
    from trinet.kernels.packed import multiply

    whole, (block, skipped) = part.whole.packed, divmod(part.first_row, TILE_ROWS)
    tiles = replace(whole, words=whole.words[block:], shape=(skipped + part.rows, part.columns))
    return multiply(tiles, vectors)[:, skipped:].T


def _sum_type(part: Matrix) -> type[np.signedinteger]:
    return np.int32 if largest(part.planes) * largest(ACTIVATION_DIGITS) * part.columns < 1 << 31 else np.int64


def as_fives(part: Matrix, words: int) -> bytes:
    """As the node's memory holds it: each row's planes in turn, most significant first, in `words` words each."""
    if isinstance(part, PackedMatrix):
        from trinet.kernels.fives import to_fives

        rows = range(part.first_row, part.first_row + part.rows)
        return to_fives(part.whole.packed, rows, part.planes, words * v2.WORD_BYTES).tobytes()
    trits = np.zeros((part.rows, part.planes, words * v2.WORD_TRITS), np.int8)
    trits[..., : part.columns] = part.trits(0, part.rows).reshape(part.rows, part.planes, -1)[:, ::-1]
    return pack_fives(trits).tobytes()


@dataclass(frozen=True)
class RowSpan:
    """The rows of a stack that one page holds."""

    parts: Stack
    start: int
    stop: int
    plane_words: int

    @property
    def key(self) -> PageKey:
        return tuple(part.identity for part in self.parts), 0, 0

    @property
    def words(self) -> int:
        return self.offset(self.stop - self.start)

    def offset(self, row: int) -> int:
        """In words from the start of the page."""
        planes = 0
        for part in self.parts:
            planes, row = planes + min(max(row, 0), part.rows) * part.planes, row - part.rows
        return planes * self.plane_words

    def runs(self) -> Iterator[tuple[int, int]]:
        """The rows and the planes of each stretch that has one number of planes. No block spans two."""
        rows = 0
        for part, following in zip(self.parts, (*self.parts[1:], None), strict=True):
            rows += part.rows
            if not following or following.planes != part.planes:
                yield rows, part.planes
                rows = 0

    def page(self, address: int) -> "RowPage":
        return RowPage(address, self.words, key=self.key, plane_words=self.plane_words)


def row_spans(stack: Stack, capacity: int, plane_words: int) -> list[RowSpan]:
    """As few as fit. One row must."""
    cuts, room = [0], capacity // plane_words
    end = 0
    for matrix in stack:
        row, end = end, end + matrix.rows
        while room < (end - row) * matrix.planes:
            row, room = row + room // matrix.planes, capacity // plane_words
            cuts.append(row)
        room -= (end - row) * matrix.planes
    return [RowSpan(rows_of(stack, a, b), a, b, plane_words) for a, b in zip(cuts, [*cuts[1:], end], strict=True)]


@dataclass(kw_only=True)
class RowPage(Page):
    key: PageKey
    plane_words: int
    gain: float | None = None
    """About the largest result that a vector of length 1 has given of late."""
    _cached: tuple[int, bytes] = (0, b"")
    _checks: dict[int, Freivalds] = field(default_factory=dict)

    def span(self, offset: int, words: int) -> bytes:
        start, stop = offset * v2.WORD_BYTES, min(offset + words, self.words) * v2.WORD_BYTES
        if not self._cached[0] <= start < stop <= self._cached[0] + len(self._cached[1]):
            self._cached = start, self._pack(start, max(stop, start + CACHED_BYTES))
        first, packed = self._cached
        return packed[start - first : stop - first]

    def _pack(self, start: int, stop: int) -> bytes:
        pieces = []
        for reference, first_row, rows in self.key[0]:
            whole = reference()
            assert whole
            size, first_row = whole.planes * self.plane_words * v2.WORD_BYTES, first_row - whole.first_row
            first, last = max(start, 0) // size, min(-(-stop // size), rows)
            if first < last:
                packed = as_fives(whole.part(first_row + first, first_row + last), self.plane_words)
                pieces.append(packed[max(start, 0) - first * size : stop - first * size])
            start, stop = start - rows * size, stop - rows * size
        return b"".join(pieces)

    def is_right(self, parts: Stack, vectors: Integers, results: Int64s) -> bool:
        """Of the whole page's results, rows by vectors: by Freivalds, or by recomputing where that is cheaper."""
        for index, part in enumerate(parts):
            own, results = results[: part.rows], results[part.rows :]
            if index not in self._checks and self._takes_freivalds(part):
                self._checks[index] = Freivalds(part, largest(ACTIVATION_DIGITS))
            check = self._checks.get(index)
            if not (check.accepts(vectors, own.T) if check else np.array_equal(own, _exact(part, vectors))):
                return False
        return True

    def _takes_freivalds(self, part: Matrix) -> bool:
        much_used = self.repays_freivalds(part.rows * part.columns)
        return (much_used or isinstance(part, PackedMatrix)) and Freivalds.can_check(part, largest(ACTIVATION_DIGITS))

    def forget_secrets(self) -> None:
        self._checks, self.uses = {}, 0
