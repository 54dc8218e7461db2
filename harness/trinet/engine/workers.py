"""One node's part of a sweep, in a thread."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from queue import Queue
from threading import Event

from trinet.engine.node import NodeEngine
from trinet.engine.sweep import Piece, Sweep
from trinet.engine.work import Work
from trinet.errors import CheckError, LinkError


class Worker:
    """Stops at the node's first failed check or lasting break. Only finished works leave it."""

    def __init__(self, node: NodeEngine, sweep: Sweep) -> None:
        self.node, self.sweep = node, sweep
        self.left = deque(sweep.pieces)
        self.kept_receipts = node.tally.receipts
        """The node's receipts, less those of work that it did not finish."""
        self.error: CheckError | LinkError | None = None

    def run(self, deliver: Callable[[Work], None], cancelled: Event) -> None:
        try:
            for work in self.node.sweep(self.sweep):
                self.node.raise_if_any_failed()
                if cancelled.is_set():
                    return
                if work.finished:
                    matrix, vectors = self.left.popleft()
                    if rest := vectors[len(work.vectors) :]:
                        self.left.appendleft(Piece(matrix, rest))
                    self.kept_receipts += work.jobs
                    deliver(work)
        except (CheckError, LinkError) as error:
            self.error = error


def run_together(workers: Sequence[Worker], pool: Executor) -> Iterator[Work]:
    # Bounded, so that fast nodes wait for the checks instead of filling memory.
    finished, cancelled = Queue[Work | None](2 * len(workers)), Event()

    def run(worker: Worker) -> None:
        try:
            worker.run(finished.put, cancelled)
        finally:
            finished.put(None)

    futures, running = [], 0
    try:
        for worker in workers:
            futures.append(pool.submit(run, worker))
            running += 1
        while running:
            if work := finished.get():
                yield work
            else:
                running -= 1
    finally:
        cancelled.set()
        while running:
            running -= finished.get() is None
    for future in futures:
        future.result()
