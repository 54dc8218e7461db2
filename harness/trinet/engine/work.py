"""One product on its way through a node."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix, operands
from trinet.core.receipts import Operands
from trinet.core.trits import ACTIVATION_DIGITS, Integers, Trits, cut, from_digits, to_digits
from trinet.wire import v1
from trinet.wire.common import Op

CHUNK_OPS = {"mac32": Op.MAC32, "dot6": Op.DOT6}
"""The job of each version 1 protocol."""
Stack = tuple[Matrix, ...]
"""Matrices that share an input. A node sees them as one ternary matrix: every plane of every row, in order."""


def height(stack: Stack) -> int:
    return sum(matrix.rows * matrix.planes for matrix in stack)


def chunks_a_row(stack: Stack) -> int:
    return -(-stack[0].columns // v1.CHUNK)


def chunk_jobs(op: int, stack: Stack, planes: int) -> int:
    """The version 1 jobs that multiply a stack by this many activation planes."""
    groups = planes if op == Op.MAC32 else -(-planes // v1.PLANES)
    return groups * height(stack) * chunks_a_row(stack)


def nonzero_chunks(trits: Trits) -> NDArray[np.bool_]:
    return np.asarray(cut(trits, v1.CHUNK).any(axis=-1))


def stacked_trits(stack: Stack, start: int, stop: int) -> Trits:
    parts = []
    for matrix in stack:
        size, planes = matrix.rows * matrix.planes, matrix.planes
        first, last = max(start, 0), min(stop, size)
        if first < last:
            parts.append(matrix.trits(first // planes, -(-last // planes))[first % planes :][: last - first])
        start, stop = start - size, stop - size
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def locate_row(stack: Stack, row: int) -> tuple[Matrix, int, int]:
    """The matrix, the row in the whole of it and the plane, for one row of a stack."""
    for matrix in stack:
        if row < matrix.rows * matrix.planes:
            break
        row -= matrix.rows * matrix.planes
    return matrix, matrix.first_row + row // matrix.planes, row % matrix.planes


def row_name(stack: Stack, row: int) -> str:
    matrix, row, plane = locate_row(stack, row)
    return f"{matrix.name} row {row}" + (f" plane {plane}" if matrix.planes > 1 else "")


class Work:
    """A stack times a batch of vectors. Jobs are settled in order, and their accepted results add up here."""

    def __init__(
        self,
        matrices: Sequence[Matrix],
        vectors: Integers,
        digits: int = ACTIVATION_DIGITS,
        first_vector: int = 0,
        skips_zeros: bool = False,
    ) -> None:
        self.stack, self.vectors = operands(matrices, vectors, digits)
        self.first_vector, self.skips_zeros = first_vector, skips_zeros
        self.digit_count = digits
        self.sums = np.zeros((len(self.vectors), height(self.stack)), np.int64)
        self.counted = np.zeros(self.sums.shape, np.int32)
        """Accepted jobs behind each sum."""
        self.jobs_a_row: int | Integers = -1
        """The jobs that each sum needs. Until an engine says, none is complete."""
        self.jobs, self.settled = -1, 0
        """Jobs that are skipped are counted here too."""
        self.node_id = 0
        self.next_place, self.overflowed = (0, 0, 0), False
        """In version 3: the page's first row, the vector and the row that are due; and whether they need more bits."""

    @cached_property
    def digits(self) -> Trits:
        """Vectors by digits by columns."""
        return to_digits(self.vectors, self.digit_count).swapaxes(0, 1)

    @property
    def finished(self) -> bool:
        return self.settled == self.jobs

    @property
    def is_complete(self) -> bool:
        return bool((self.counted == self.jobs_a_row).all())

    @property
    def operands(self) -> Operands:
        return Operands(self.node_id, self.stack, range(self.first_vector, self.first_vector + len(self.vectors)))

    def add_rows(self, first: int, vectors: range, results: Integers, good: NDArray[np.bool_] | None) -> None:
        """Results whose planes are joined already, rows by vectors. Only the `good` rows count, or with None, all."""
        chosen = slice(vectors.start, vectors.stop)
        for sums, counted in zip(self._by_matrix(self.sums), self._by_matrix(self.counted), strict=True):
            start, stop = max(first, 0), min(first + len(results), sums.shape[1])
            if start < stop:
                own = slice(start - first, stop - first)
                sums[chosen, start:stop, 0] += results[own].T if good is None else results[own].T * good[own]
                counted[chosen, start:stop] += 1 if good is None else good[own, None]
            first -= sums.shape[1]

    def products(self) -> list[NDArray[np.int64]]:
        """Each matrix's results, vectors by rows."""
        return [from_digits(planes.transpose(2, 0, 1)) for planes in self._by_matrix(self.sums)]

    def complete(self) -> list[NDArray[np.bool_]]:
        """Which of those results have an accepted receipt for every one of their jobs."""
        return [np.asarray(whole.all(axis=-1)) for whole in self._by_matrix(self.counted == self.jobs_a_row)]

    def _by_matrix(self, table: NDArray[Any]) -> list[NDArray[Any]]:
        ends = accumulate(matrix.rows * matrix.planes for matrix in self.stack)
        return [
            table[:, end - matrix.rows * matrix.planes : end].reshape(len(table), matrix.rows, matrix.planes)
            for matrix, end in zip(self.stack, ends, strict=True)
        ]
