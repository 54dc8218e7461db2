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

CALLS_PER_PROBE = 256
CHECKED_ROWS = 16
CONFORMANCE = "conformance"


def conformance_vectors(matrix: Matrix, challenge: bytes, indices: Iterable[int]) -> NDArray[np.int16]:
    """Vector 0 gives the largest sum that the matrix can, and vector 1 its negative. The challenge draws the rest."""
    limit = CONTRACT.activation_limit
    worst = np.where(matrix.part(row := matrix.packed.heaviest_row, row + 1).weights[0] < 0, -limit, limit)

    def drawn(index: int) -> NDArray[np.int64]:
        words = derive(challenge, f"conformance vector {matrix.name}", index, 4 * matrix.columns)
        return np.frombuffer(words, "<u4").astype(np.int64) % (2 * limit + 1) - limit

    return np.array([(worst, -worst)[index] if index < 2 else drawn(index) for index in indices], np.int16)


class ProbedEngine(Engine):
    """An engine as one text uses it. Conformance vectors go before the first product of each width, and then at random.

    The moments come from the challenge, which no node sees.
    """

    def __init__(self, engine: Engine, challenge: bytes, task: Task) -> None:
        self.answerer, self.probes = engine.answerer, 0
        self._engine, self._challenge, self._task = engine, challenge, task
        self._lock, self._widths, self._calls_to_probe = Lock(), set[int](), 0
        engine.enrol(task)

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        self._probe_when_due([matrices])
        product = self._engine.product(matrices, vectors, self._task)
        self._task.on_product(matrices, product)
        return product.results

    def lend_pass(self, stacks: Sequence[Sequence[Matrix]]) -> bool:
        if lent := not self._task.keeps_receipts and self._engine.lend_pass(stacks):
            self._probe_when_due(stacks)
        return lent

    def _probe_when_due(self, stacks: Sequence[Sequence[Matrix]]) -> None:
        with self._lock:
            for stack in stacks:
                self._calls_to_probe -= 1
                if self._calls_to_probe < 0 or stack[0].columns not in self._widths:
                    self._widths.add(stack[0].columns)
                    draw = int.from_bytes(derive(self._challenge, "conformance moment", self.probes, 16), "little")
                    choice, self._calls_to_probe = divmod(draw, 2 * CALLS_PER_PROBE)
                    self._probe(stack, choice)

    def _probe(self, stack: Sequence[Matrix], choice: int) -> None:
        choice, index = divmod(choice, len(stack))
        stressed = stack[index]
        vectors, heaviest = (
            conformance_vectors(stressed, self._challenge, (0, 1, 2 + self.probes)),
            stressed.packed.heaviest_row,
        )
        checked = [stressed.part(heaviest, heaviest + 1)]
        if self._engine.sums_rows:
            checked.append(stressed.part(start := choice % stressed.rows, start + CHECKED_ROWS))
        else:
            # An engine that sums only chunks has no wide accumulator to try, and each row would cost it many jobs.
            stack, index = checked, 0
        results = self._engine.product(stack, vectors, self._task).results[index]
        for part in checked:
            due = vectors.astype(np.int64) @ part.weights.T
            found = results[:, part.first_row - stack[index].first_row :][:, : part.rows]
            if not np.array_equal(found, due):
                vector, row = np.argwhere(found != due)[0]
                where, detail = (
                    f"{part.name} row {part.first_row + row}",
                    f"answered {found[vector, row]}, expected {due[vector, row]}",
                )
                self._task.reject(None, CONFORMANCE, partial(Failure, CONFORMANCE, where, detail))
                raise CheckError(f"a conformance vector failed at {where}: {detail}")
        self.probes += 1
