"""Exact integer matrix products on any matmul routine, by limbs and tiles."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import CheckError, InputError
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Integers

SHORTEST_TILE = 32
CONVERTED_BYTES = 1 << 30
BLOCK_WEIGHTS = 1 << 18


class Operand(NamedTuple):
    """Integers in a routine's own number type, and their largest magnitude."""

    values: NDArray[Any]
    bound: int


def magnitude(values: Integers) -> int:
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


@dataclass(frozen=True)
class Matmul:
    """A routine whose sums are exact, in any order, while they stay within `capacity`."""

    name: str
    dtype: type[np.number[Any]]
    capacity: int
    routine: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]] = np.matmul

    def __post_init__(self) -> None:
        if self.capacity < CONTRACT.accumulator_capacity:
            raise ValueError(f"an accumulator must hold {CONTRACT.accumulator_capacity:,} exactly")

    def operand(self, values: Integers) -> Operand:
        bound = magnitude(values)
        if bound > CONTRACT.operand_limit:
            raise ValueError(f"an operand of {bound:,} is beyond the contract's {CONTRACT.operand_limit:,}")
        return Operand(values.astype(self.dtype), max(bound, 1))

    def product(self, left: Integers, right: Operand) -> NDArray[np.int64]:
        """`left @ right`. `left` may be as wide as leaves the result in 64 bits."""
        bound = max(magnitude(left), 1)
        if (bound * right.bound * left.shape[-1]).bit_length() > CONTRACT.product_bits:
            raise ValueError(f"a product could exceed {CONTRACT.product_bits} bits")
        return self._by_limbs(left, bound, right)

    def check(self) -> None:
        """Raise unless the routine is exact on the widest operands, and on sums at the contract's capacity."""
        widest, terms = CONTRACT.operand_limit, 96
        narrow = CONTRACT.accumulator_capacity // (widest * terms)
        # Mostly odd magnitudes, so that every low bit matters.
        dents = np.arange(16 * terms).reshape(16, terms) % 7 == 0
        for left, right in ((widest - dents, narrow - dents.T), (dents - narrow, widest - dents.T)):
            if not np.array_equal(self.product(left, self.operand(right)), left @ right):
                raise CheckError(f"the {self.name} matmul of this machine is not exact on the conformance product")

    def _by_limbs(self, left: Integers, bound: int, right: Operand) -> NDArray[np.int64]:
        widest = min(CONTRACT.operand_limit, self.capacity // (right.bound * SHORTEST_TILE))
        if bound <= widest:
            return self._by_tiles(left.astype(self.dtype), bound, right)
        bits = (widest + 1).bit_length() - 1
        mask = (1 << bits) - 1
        total = self._by_limbs(left >> bits, (bound >> bits) + 1, right)
        total <<= bits
        total += self._by_limbs(left & mask, mask, right)
        return total

    def _by_tiles(self, left: NDArray[Any], bound: int, right: Operand) -> NDArray[np.int64]:
        terms = left.shape[-1]
        tiles = -(-terms // (self.capacity // (bound * right.bound)))
        size = -(-terms // tiles)
        parts = (
            self.routine(left[..., start : start + size], right.values[..., start : start + size, :]).astype(np.int64)
            for start in range(0, terms, size)
        )
        total = next(parts)
        for part in parts:
            total += part
        return total


class WeightMultiplier:
    """Multiplies by weights that never change. Converted copies are kept up to a budget, and made afresh past it."""

    def __init__(self, matmul: Matmul, budget: int = CONVERTED_BYTES) -> None:
        self.matmul = matmul
        self._budget = budget
        self._lock = Lock()
        self._converted: WeakKeyDictionary[Matrix, Operand] = WeakKeyDictionary()
        self._used = 0
        """At least the bytes of the copies that are still kept."""

    def multiply(self, vectors: Integers, matrix: Matrix) -> NDArray[np.int64]:
        """`vectors @ matrix.weights.T`. A copy is kept only for as long as the matrix lives."""
        if kept := self._kept(matrix):
            return self.matmul.product(vectors, kept)
        rows = max(BLOCK_WEIGHTS // matrix.columns, len(vectors), 1)
        parts = (matrix.part(start, min(start + rows, matrix.rows)) for start in range(0, matrix.rows, rows))
        return np.concatenate([self.matmul.product(vectors, self.matmul.operand(part.weights.T)) for part in parts], -1)

    def _kept(self, matrix: Matrix) -> Operand | None:
        size = matrix.rows * matrix.columns * np.dtype(self.matmul.dtype).itemsize
        with self._lock:
            if matrix not in self._converted:
                if self._used + size > self._budget:
                    self._used = sum(kept.values.nbytes for kept in self._converted.values())
                if self._used + size <= self._budget:
                    self._converted[matrix] = self.matmul.operand(matrix.weights.T)
                    self._used += size
            return self._converted.get(matrix)


def _torch_matmul(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    try:
        import torch
    except ImportError as error:
        raise InputError("the torch matmul needs PyTorch: pip install torch") from error
    return np.asarray(torch.from_numpy(left) @ torch.from_numpy(right))


INT64 = Matmul("int64", np.int64, 2**63 - 1)
FLOAT32 = Matmul("float32", np.float32, 2**24)
FLOAT64 = Matmul("float64", np.float64, 2**53)
TORCH = Matmul("torch", np.float32, 2**24, _torch_matmul)
MATMULS = {matmul.name: matmul for matmul in (INT64, FLOAT32, FLOAT64, TORCH)}
