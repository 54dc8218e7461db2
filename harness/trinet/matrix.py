"""A weight matrix as the exact integers that a node multiplies by."""

from dataclasses import dataclass, replace

import numpy as np

from trinet.trits import Integers, Trits, to_digits

KINDS = ("wq", "wk", "wv", "wo", "gate", "up", "down")


@dataclass(frozen=True, eq=False)
class Matrix:
    """Integer weights, rows by columns, that fit `planes` balanced-ternary digits. One plane is a ternary matrix.

    Engines cache by identity, so the weights must not change.
    """

    layer: int
    kind: str
    weights: Integers
    planes: int = 1
    first_row: int = 0
    """Where these rows start in the model's matrix, if they are only a part of it."""

    @property
    def name(self) -> str:
        return f"{self.layer}.{self.kind}"

    @property
    def rows(self) -> int:
        return int(self.weights.shape[0])

    @property
    def columns(self) -> int:
        return int(self.weights.shape[1])

    def part(self, start: int, stop: int) -> "Matrix":
        if (start, stop) == (0, self.rows):
            return self
        return replace(self, weights=self.weights[start:stop], first_row=self.first_row + start)

    def trits(self, start: int, stop: int) -> Trits:
        """Rows `start` to `stop` as a node sees them: each row's planes in turn, least significant first."""
        if self.planes == 1 and self.weights.dtype == np.int8:
            return np.asarray(self.weights[start:stop], np.int8)
        return to_digits(self.weights[start:stop], self.planes).swapaxes(0, 1).reshape(-1, self.columns)
