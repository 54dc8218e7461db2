"""Freivalds' check, over the integers.

For a secret r, a wrong y passes `r·y == (rW)·x` only if r is orthogonal to its error, which one value of any one entry
of r allows at most. There is no modulus, so no error is a multiple of it.
"""

import os

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix
from trinet.core.packing import Packed
from trinet.core.trits import Integers, largest

SECRETS = 3
SECRET_BITS = 16
SOUNDNESS_BITS = SECRETS * SECRET_BITS
"""A wrong product passes with a chance of at most 2 to the minus this."""
_TILE, _PROJECTED_ROWS = 1 << 16, 32


class Freivalds:
    """Checks products of one matrix. Draw a new one after any failure, which tells a little about the secrets."""

    def __init__(self, matrix: Matrix, largest_operand: int) -> None:
        self._largest_operand = largest_operand
        self._largest_result = largest(matrix.planes) * largest_operand * matrix.columns
        if not self.can_check(matrix, largest_operand):
            raise ValueError("the sums of this check would not fit 64 bits")
        secrets = np.frombuffer(os.urandom(2 * SECRETS * matrix.rows), np.uint16).reshape(matrix.rows, -1)
        self._secrets, whole = secrets.astype(np.int64), matrix.whole
        self._projection = projection = project(whole.packed, matrix.first_row - whole.first_row, secrets.T).T.copy()
        self._largest_projection = int(np.abs(projection).max())

    @staticmethod
    def can_check(matrix: Matrix, largest_operand: int) -> bool:
        largest_sum = matrix.rows * largest(matrix.planes) * largest_operand * matrix.columns
        return largest_sum.bit_length() + SECRET_BITS <= 63

    def accepts(self, vectors: Integers, results: Integers) -> bool:
        """Whether `results` is `vectors @ weights.T`."""
        if max(int(vectors.max()), -int(vectors.min())) > self._largest_operand:
            raise ValueError(f"an operand is outside ±{self._largest_operand}")
        # No right result is larger, and a larger one could wrap the sums below.
        if (peak := max(int(results.max()), -int(results.min()))) > self._largest_result:
            return False
        claimed = _product(results, self._secrets, peak << SECRET_BITS)
        due = _product(vectors, self._projection, self._largest_operand * self._largest_projection)
        return bool((claimed == due).all())


def project(weights: Packed, first_row: int, vectors: NDArray[np.uint16]) -> NDArray[np.int64]:
    """`vectors @ weights[first_row:]`, over as many rows as the vectors are long. Float64 holds each step exactly."""
    sums = np.zeros((len(vectors), weights.shape[1]), np.int64)
    for row in range(0, vectors.shape[1], _PROJECTED_ROWS):
        factors, start = vectors[:, row : row + _PROJECTED_ROWS].astype(float), first_row + row
        sums += (factors @ weights[start : start + factors.shape[1]].astype(float)).astype(np.int64)
    return sums


def _product(left: Integers, right: NDArray[np.int64], largest_term: int) -> NDArray[np.int64]:
    """`left @ right`. BLAS is several times faster on a batch, and is used where float64 holds every sum exactly."""
    if left.size == len(right) or largest_term * len(right) > 1 << 53:
        return left.astype(np.int64, copy=False) @ right
    factors, step = right.astype(float), max(1, _TILE // len(right))
    tiles = [left[row : row + step].astype(float) @ factors for row in range(0, len(left), step)]
    return np.concatenate(tiles).astype(np.int64)
