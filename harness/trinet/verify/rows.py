"""The row check: each row's accepted receipts must add up to the model's own dot product."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix
from trinet.core.tally import Failure
from trinet.core.task import Task
from trinet.core.trits import Integers
from trinet.engine.work import Work
from trinet.engine.workload import Assignment

ROW_SUM = "row_sum"
ORACLE_TILE = 1 << 18


@dataclass
class MatrixResult:
    name: str
    rows: int
    """Rows times vectors."""
    rows_exact: int = 0


class RowCheck:
    def __init__(self, assignments: Sequence[Assignment], task: Task) -> None:
        self.results = {
            matrix.name: MatrixResult(matrix.name, matrix.rows * len(vectors)) for matrix, vectors in assignments
        }
        self._task, self._original = task, lru_cache(8)(lambda matrix: matrix.original())
        self._assignments = {assignment.matrix.name: assignment for assignment in assignments}
        self._exact = {matrix.name: np.zeros(matrix.rows, np.int64) for matrix, _ in assignments}

    def resume(self, left: Sequence[Assignment]) -> int:
        """Count as exact every row that an audited log holds, which is all but these. Says how many they are."""
        for name, (_, vectors) in self._assignments.items():
            self._exact[name][:] = len(vectors)
        for part, vectors in left:
            self._exact[part.name][part.first_row : part.first_row + part.rows] -= len(vectors)
        for name, result in self.results.items():
            result.rows_exact = int(self._exact[name].sum())
        return sum(result.rows_exact for result in self.results.values())

    def is_whole(self, jobs: int, resumed: int) -> bool:
        """Whether every job has its receipt and every row is exact. With no job, an earlier log must hold every row."""
        rows, exact = (
            sum(getattr(result, name) for result in self.results.values()) for name in ("rows", "rows_exact")
        )
        return (jobs > 0 or resumed == rows) and jobs == self._task.receipts and 0 < rows == exact

    def add(self, work: Work) -> None:
        """Count the work's rows that have all their receipts and the right sum."""
        (part,), (got,), (complete,) = work.stack, work.products(), work.complete()
        matrix, vectors = self._assignments[part.name]
        rows = slice(part.first_row, part.first_row + part.rows)
        due = row_sums(self._original(matrix).part(rows.start, rows.stop), work.vectors)
        exact = got == due

        def describe(vector: int, row: int) -> Failure:
            where = f"{matrix.name} row {rows.start + row}, vector {work.first_vector + vector}"
            sums = f"sum to {got[vector, row]}, but the model's weights give {due[vector, row]}"
            return Failure(ROW_SUM, where, f"its receipts all count and {sums}")

        for vector, row in np.argwhere(complete & ~exact).tolist():
            self._task.reject(None, ROW_SUM, partial(describe, vector, row))
        self._exact[matrix.name][rows] += (complete & exact).sum(axis=0)
        # Capped, so that a row done twice could not stand in for one that was never done.
        self.results[matrix.name].rows_exact = int(np.minimum(self._exact[matrix.name], len(vectors)).sum())


def row_sums(matrix: Matrix, vectors: Integers) -> NDArray[np.int64]:
    """The oracle: from the model's own integers, with no digits, chunks or packing. Float64 holds every sum exactly."""
    step = max(1, ORACLE_TILE // matrix.columns)
    columns = vectors.T.astype(float)
    tiles = [matrix.weights[row : row + step].astype(float) @ columns for row in range(0, matrix.rows, step)]
    return np.concatenate(tiles).T.astype(np.int64)
