"""Products with known answers and worst-case sums, which ordinary activations come nowhere near."""

from collections.abc import Iterable, Sequence
from functools import partial
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from trinet.engine.base import Engine
from trinet.engine.matmul import INT64, WeightMultiplier
from trinet.errors import CheckError
from trinet.inference.challenge import derive
from trinet.matrix import Matrix
from trinet.numeric_contract import CONTRACT
from trinet.tally import Failure, Tally
from trinet.trits import Integers

CALLS_PER_PROBE = 256
CONFORMANCE = "conformance"


def conformance_vectors(matrix: Matrix, challenge: bytes, indices: Iterable[int]) -> NDArray[np.int16]:
    """Vector 0 gives the largest sum that the matrix can, and vector 1 its negative. The challenge draws the rest."""
    limit = CONTRACT.activation_limit
    heaviest = matrix.weights[np.abs(matrix.weights).sum(axis=1).argmax()]
    worst = np.where(heaviest < 0, -limit, limit)

    def drawn(index: int) -> NDArray[np.int64]:
        words = derive(challenge, f"conformance vector {matrix.name}", index, 4 * matrix.columns)
        return np.frombuffer(words, "<u4").astype(np.int64) % (2 * limit + 1) - limit

    return np.array([(worst, -worst)[index] if index < 2 else drawn(index) for index in indices], np.int16)


class ProbedEngine(Engine):
    """Passes work on, with conformance vectors before the first product of each width and then at random moments.

    The moments come from the challenge, which no node sees.
    """

    def __init__(self, engine: Engine, challenge: bytes) -> None:
        self.answerer, self.thread_safe = engine.answerer, engine.thread_safe
        self.probes = 0
        self._engine, self._challenge = engine, challenge
        self._oracle = WeightMultiplier(INT64)
        self._lock = Lock()
        self._calls = 0
        self._widths: set[int] = set()

    @property
    def tally(self) -> Tally:  # type: ignore[override]
        return self._engine.tally

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        with self._lock:
            draw = int.from_bytes(derive(self._challenge, "conformance moment", self._calls, 8), "little")
            choice, moment = divmod(draw, CALLS_PER_PROBE)
            self._calls += 1
            if moment == 0 or matrices[0].columns not in self._widths:
                self._widths.add(matrices[0].columns)
                stressed = matrices[choice % len(matrices)]
                self._probe(matrices, conformance_vectors(stressed, self._challenge, (0, 1, 2 + self.probes)))
        return self._engine.multiply(matrices, vectors)

    def _probe(self, matrices: Sequence[Matrix], vectors: Integers) -> None:
        for matrix, product in zip(matrices, self._engine.multiply(matrices, vectors), strict=True):
            expected = self._oracle.multiply(vectors, matrix.weights)
            if not np.array_equal(product, expected):
                vector, row = np.argwhere(product != expected)[0]
                where = f"{matrix.name} row {row}"
                detail = f"answered {product[vector, row]}, expected {expected[vector, row]}"
                self.tally.reject(CONFORMANCE, partial(Failure, CONFORMANCE, where, detail))
                raise CheckError(f"a conformance vector failed at {where}: {detail}")
        self.probes += 1
