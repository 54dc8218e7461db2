"""Checks logged results against the auditor's own weights, with randomness that the log's writer never saw."""

import heapq
from collections.abc import Sequence
from itertools import count

import numpy as np

from trinet.core.errors import InputError
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Integers
from trinet.engine.freivalds import SOUNDNESS_BITS, Freivalds
from trinet.engine.matmul import FLOAT64, WeightMultiplier
from trinet.log.finding import Finding

MAX_SAMPLE = 10_000
KEPT_CHECKERS = 2048
"""More than a model has matrices. A log could otherwise name ever new parts of them."""


class ProductCheck:
    """The log is fixed before any secret is drawn. To pass, its first wrong product must get through Freivalds, so
    the chance for one product bounds the chance for the whole log.
    """

    def __init__(self, sample: int = 0, full: bool = False) -> None:
        if not 0 <= sample <= MAX_SAMPLE:
            raise InputError(f"a sample is at most {MAX_SAMPLE:,} products; --full recomputes all")
        self.products = self.recomputed = 0
        """Each is one matrix, or a node's part of one, times one vector."""
        self.soundness = 0.0 if full else 2.0**-SOUNDNESS_BITS
        self._sample_size, self._full = 0 if full else sample, full
        self._checkers: dict[tuple[str, int, int, int], Freivalds] = {}
        self._oracle = WeightMultiplier(FLOAT64, budget=0)
        self._random, self._serial = np.random.default_rng(), count()
        self._sample: list[tuple[float, int, Matrix, Integers, Integers, int, int]] = []
        """A heap of the products with the highest random priorities so far, which is a uniform sample."""

    def check(self, matrix: Matrix, vectors: Integers, results: Integers, first: int, records: Sequence[int]) -> None:
        """`first` numbers the first vector, and `records` says where each vector's results are."""
        if not self._freivalds(matrix).accepts(vectors, results):
            self._recompute(matrix, vectors, results, first, records)
            raise Finding(f"{matrix.name} fails Freivalds' check", records[0], matrix.name)
        if self._full:
            self._recompute(matrix, vectors, results, first, records)
        if self._sample_size:
            for at, priority in enumerate(self._random.random(len(vectors)).tolist()):
                has_room = len(self._sample) < self._sample_size
                if has_room or priority > self._sample[0][0]:
                    product = matrix, vectors[[at]], results[[at]], first + at, records[at]
                    keep = heapq.heappush if has_room else heapq.heappushpop
                    keep(self._sample, (priority, next(self._serial), *product))
        self.products += len(vectors)

    def recompute_sample(self) -> None:
        for _, _, matrix, vectors, results, first, record in self._sample:
            self._recompute(matrix, vectors, results, first, [record])

    def _freivalds(self, matrix: Matrix) -> Freivalds:
        key = matrix.name, matrix.planes, matrix.first_row, matrix.rows
        if key not in self._checkers:
            if len(self._checkers) == KEPT_CHECKERS:
                self._checkers.clear()
            self._checkers[key] = Freivalds(matrix, CONTRACT.activation_limit)
        return self._checkers[key]

    def _recompute(
        self, matrix: Matrix, vectors: Integers, results: Integers, first: int, records: Sequence[int]
    ) -> None:
        due = self._oracle.multiply(vectors, matrix)
        if (wrong := due != results).any():
            vector, at = divmod(int(wrong.argmax()), matrix.rows)
            row, values = matrix.first_row + at, f"{results[vector, at]}, where {due[vector, at]} is right"
            detail = f"{matrix.name} row {row}, vector {first + vector}, is {values}"
            raise Finding(detail, records[vector], matrix.name, row)
        self.recomputed += len(vectors)
