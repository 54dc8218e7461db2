"""A weight matrix as the exact integers that a node multiplies by."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.trits import ACTIVATION_DIGITS, Integers, Trits, largest, to_digits

KINDS = ("wq", "wk", "wv", "wo", "gate", "up", "down")


@dataclass(frozen=True, eq=False)
class Matrix:
    """Integer weights, rows by columns, that fit `planes` balanced-ternary digits. One plane is a ternary matrix.

    Engines keep what they have loaded, so weights that could still change are copied.
    """

    layer: int
    kind: str
    weights: Integers
    planes: int = 1
    first_row: int = 0
    """Where these rows start in the model's matrix, if they are only a part of it."""

    def __post_init__(self) -> None:
        if self.weights.flags.writeable:
            object.__setattr__(self, "weights", self.weights.copy())
            self.weights.flags.writeable = False

    @classmethod
    def of_codes(cls, layer: int, kind: str, codes: NDArray[Any], planes: int) -> "Matrix":
        """Whole numbers of any type, held in the narrowest that `planes` digits fit."""
        return cls(layer, kind, codes.astype(np.int8 if largest(planes) <= 127 else np.int16, order="C"), planes)

    @property
    def name(self) -> str:
        return f"{self.layer}.{self.kind}"

    @property
    def rows(self) -> int:
        return int(self.weights.shape[0])

    @property
    def columns(self) -> int:
        return int(self.weights.shape[1])

    def check(self, vectors: Integers, digits: int = ACTIVATION_DIGITS) -> None:
        """Raise `ValueError` unless the product with these vectors is one that an engine takes."""
        if not self._fits:
            raise ValueError(f"{self.name} must be signed integers within ±{largest(self.planes)}, rows by columns")
        if not _within(vectors, digits) or vectors.shape[1] != self.columns:
            raise ValueError(f"vectors must be signed integers within ±{largest(digits)}, in rows of {self.columns}")

    @cached_property
    def _fits(self) -> bool:
        return _within(self.weights, self.planes)

    def part(self, start: int, stop: int) -> "Matrix":
        if (start, stop) == (0, self.rows):
            return self
        return replace(self, weights=self.weights[start:stop], first_row=self.first_row + start)

    def trits(self, start: int, stop: int) -> Trits:
        """Rows `start` to `stop` as a node sees them: each row's planes in turn, least significant first."""
        if self.planes == 1:
            return np.asarray(self.weights[start:stop], np.int8)
        return to_digits(self.weights[start:stop], self.planes).swapaxes(0, 1).reshape(-1, self.columns)


def _within(table: Integers, digits: int) -> bool:
    if table.ndim != 2 or not table.size or table.dtype.kind != "i":
        return False
    return max(-int(table.min()), int(table.max())) <= largest(digits)
