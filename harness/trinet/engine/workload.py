"""Many matrices, each times many vectors that are made as they are needed: the work of a run."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix
from trinet.core.task import Task
from trinet.core.trits import Integers
from trinet.engine.base import Engine
from trinet.engine.work import CHUNK_OPS, Work, chunk_jobs

BATCH = 96
"""Vectors held at once, which keeps memory flat. A multiple of the six that a DOT6 takes."""


class Assignment(NamedTuple):
    """A matrix, or some of its rows, and the vectors to multiply it by."""

    matrix: Matrix
    vectors: range


@dataclass(frozen=True)
class Workload:
    assignments: Sequence[Assignment]
    digits: int
    activations: Callable[[Matrix, range], Integers]

    def works(self) -> Iterator[Work]:
        for matrix, vectors in self.assignments:
            for start in range(0, len(vectors), BATCH):
                batch = vectors[start : start + BATCH]
                yield Work([matrix], self.activations(matrix, batch), self.digits, batch.start)

    def jobs_on_any_node(self, protocol: str | None) -> int:
        """Known in advance only for version 1, and otherwise 0."""
        if protocol not in CHUNK_OPS:
            return 0
        op = CHUNK_OPS[protocol]
        return sum(chunk_jobs(op, (matrix,), len(vectors) * self.digits) for matrix, vectors in self.assignments)


class NodeBackedEngine(Engine):
    """An engine made of nodes."""

    protocol: str
    check: str
    """How the fifth condition is checked, in words for a report."""
    jobs = 0
    """The jobs of the workload in hand."""
    task: Task
    """The one that `multiply` is counted for."""

    @property
    @abstractmethod
    def nodes(self) -> Sequence["NodeBackedEngine"]:
        """Each node's own engine."""

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        return self.product(matrices, vectors, self.task).results

    @abstractmethod
    def work_through(self, workload: Workload, task: Task) -> Generator[Work, None, None]:
        """Yield a work each time that it moves on. Answers that fail are counted in the task, and leave gaps in it."""
