"""A weight matrix as the exact integers that a node multiplies by."""

import weakref
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trinet.core.errors import InputError
from trinet.core.packing import Packed, pack
from trinet.core.trits import ACTIVATION_DIGITS, Integers, Trits, largest, to_digits

MOST_PLANES = 7

RowsKey = tuple["weakref.ref[Matrix]", int, int]
"""Names some rows of a matrix without keeping it alive: the whole matrix, the first row and the count."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """Integer weights, rows by columns, that fit `planes` balanced-ternary digits. One plane is a ternary matrix.

    Engines keep what they have loaded, so a matrix holds weights that nobody can change.
    """

    layer: int
    kind: str
    weights: Integers
    planes: int = 1
    first_row: int = 0
    """Where these rows start in the model's matrix, if they are only a part of it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", immutable(self.weights))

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

    @property
    def identity(self) -> RowsKey:
        return weakref.ref(self.whole), self.first_row, self.rows

    @property
    def whole(self) -> "Matrix":
        whole: Matrix = vars(self).get("_part_of", self)
        return whole

    @cached_property
    def fits(self) -> bool:
        return _within(self.weights, self.planes) if self.whole is self else self.whole.fits

    @cached_property
    def packed(self) -> Packed:
        return pack(self.weights)

    def original(self) -> "Matrix":
        """The same weights as the model's own file gives them, with no packing between."""
        return self

    def part(self, start: int, stop: int) -> "Matrix":
        if (start, stop) == (0, self.rows):
            return self
        part = self._rows(start, min(stop, self.rows))
        vars(part).update(_part_of=self.whole, first_row=self.first_row + start)
        return part

    def _rows(self, start: int, stop: int) -> "Matrix":
        return replace(self, weights=self.weights[start:stop])

    def trits(self, start: int, stop: int) -> Trits:
        """Rows `start` to `stop` as a node sees them: each row's planes in turn, least significant first."""
        weights = self.part(start, stop).weights
        if self.planes == 1:
            return np.asarray(weights, np.int8)
        return to_digits(weights, self.planes).swapaxes(0, 1).reshape(-1, self.columns)


class PackedMatrix(Matrix):
    """A matrix of a large model. It holds its weights packed, and unpacks them each time that they are asked for."""

    fits = True
    _stored: Packed
    _span: range
    _read_again: Callable[[], Matrix]

    def __init__(self, matrix: Matrix) -> None:
        stored = pack(matrix.weights, hashed=True)
        names = {"layer": matrix.layer, "kind": matrix.kind, "planes": matrix.planes, "first_row": 0}
        vars(self).update(names, _stored=stored, _span=range(matrix.rows), packed=stored)

    def comes_from(self, read_again: Callable[[], Matrix]) -> None:
        vars(self).update(_read_again=read_again)

    @property
    def weights(self) -> Integers:
        return immutable(self._stored[self._span.start : self._span.stop])

    @property
    def rows(self) -> int:
        return len(self._span)

    @property
    def columns(self) -> int:
        return self._stored.shape[1]

    def original(self) -> Matrix:
        return self._read_again().part(self._span.start, self._span.stop)

    def _rows(self, start: int, stop: int) -> Matrix:
        part = copy(self)
        vars(part).update(_span=self._span[start:stop])
        vars(part).pop("packed", None)
        return part


def operands(
    matrices: Sequence[Matrix], vectors: ArrayLike, digits: int = ACTIVATION_DIGITS
) -> tuple[tuple[Matrix, ...], Integers]:
    """A product's operands, in forms that the caller can no longer change. Raises `InputError` if they make none."""
    stack, table = tuple(matrices) if isinstance(matrices, Sequence) else (), immutable(vectors)
    if not stack or not all(isinstance(matrix, Matrix) for matrix in stack):
        raise InputError("matrices must be a list of one Matrix or more")
    for matrix in stack:
        if not isinstance(matrix.planes, int) or not 1 <= matrix.planes <= MOST_PLANES:
            raise InputError(f"{matrix.name} has {matrix.planes!r} planes, and a matrix has 1 to {MOST_PLANES}")
        if not matrix.fits:
            raise InputError(f"{matrix.name} must be integers within ±{largest(matrix.planes)}, rows by columns")
        if table.shape[1:] != (matrix.columns,):
            raise InputError(f"vectors must be rows of {matrix.columns}, for {matrix.name}, not of shape {table.shape}")
    if not _within(table, digits):
        raise InputError(f"vectors must be one row or more of integers within ±{largest(digits)}")
    return stack, table


def immutable(values: ArrayLike) -> NDArray[Any]:
    """Integers that lie in a `bytes` object. A read-only flag is not enough: the array behind a view may change."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("weights and vectors must be tables, with rows of one length") from None
    if array.dtype.kind == "u":
        array = np.minimum(array, np.uint32(2**31 - 1)).astype(np.int32)
    owner: object = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    if isinstance(owner, bytes) or array.dtype.kind != "i":
        return array
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def _within(table: Integers, digits: int) -> bool:
    if table.ndim != 2 or not table.size or table.dtype.kind != "i":
        return False
    return max(-int(table.min()), int(table.max())) <= largest(digits)
