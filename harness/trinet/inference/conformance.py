"""Products with known answers and worst-case sums, which ordinary activations come nowhere near."""

from collections.abc import Iterable, Sequence
from functools import partial
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from trinet.core.challenge import derive
from trinet.core.errors import CheckError
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.tally import Failure
from trinet.core.task import Task
from trinet.core.trits import Integers
from trinet.engine.base import Engine
from trinet.engine.matmul import INT64, WeightMultiplier

CALLS_PER_PROBE = 256
CONFORMANCE = "conformance"


def heaviest_row(matrix: Matrix) -> int:
    return int(np.abs(matrix.weights).sum(axis=1).argmax())


def conformance_vectors(matrix: Matrix, challenge: bytes, indices: Iterable[int]) -> NDArray[np.int16]:
    """Vector 0 gives the largest sum that the matrix can, and vector 1 its negative. The challenge draws the rest."""
    limit = CONTRACT.activation_limit
    heaviest = matrix.weights[heaviest_row(matrix)]
    worst = np.where(heaviest < 0, -limit, limit)

    def drawn(index: int) -> NDArray[np.int64]:
        words = derive(challenge, f"conformance vector {matrix.name}", index, 4 * matrix.columns)
        return np.frombuffer(words, "<u4").astype(np.int64) % (2 * limit + 1) - limit

    return np.array([(worst, -worst)[index] if index < 2 else drawn(index) for index in indices], np.int16)


class ProbedEngine(Engine):
    """An engine as one text uses it. Conformance vectors go before the first product of each width, and then at random.

    The moments come from the challenge, which no node sees.
    """

    def __init__(self, engine: Engine, challenge: bytes, task: Task) -> None:
        self.answerer, self.parallel, self.probes = engine.answerer, engine.parallel, 0
        self._engine, self._challenge, self._task = engine, challenge, task
        self._oracle, self._lock = WeightMultiplier(INT64), Lock()
        self._calls, self._widths = 0, set[int]()
        engine.enrol(task)

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        with self._lock:
            draw = int.from_bytes(derive(self._challenge, "conformance moment", self._calls, 8), "little")
            choice, moment = divmod(draw, CALLS_PER_PROBE)
            self._calls += 1
            if moment == 0 or matrices[0].columns not in self._widths:
                self._widths.add(matrices[0].columns)
                stressed = matrices[choice % len(matrices)]
                probes = conformance_vectors(stressed, self._challenge, (0, 1, 2 + self.probes))
                # An engine that sums only chunks has no wide accumulator to try, and each row would cost it many jobs.
                row = heaviest_row(stressed)
                self._probe(matrices if self._engine.sums_rows else [stressed.part(row, row + 1)], probes)
        product = self._engine.product(matrices, vectors, self._task)
        self._task.on_product(matrices, product)
        return product.results

    def _probe(self, matrices: Sequence[Matrix], vectors: Integers) -> None:
        for matrix, product in zip(matrices, self._engine.product(matrices, vectors, self._task).results, strict=True):
            expected = self._oracle.multiply(vectors, matrix.weights)
            if not np.array_equal(product, expected):
                vector, row = np.argwhere(product != expected)[0]
                where = f"{matrix.name} row {matrix.first_row + row}"
                detail = f"answered {product[vector, row]}, expected {expected[vector, row]}"
                self._task.reject(None, CONFORMANCE, partial(Failure, CONFORMANCE, where, detail))
                raise CheckError(f"a conformance vector failed at {where}: {detail}")
        self.probes += 1
