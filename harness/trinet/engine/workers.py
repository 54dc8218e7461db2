"""The threads of a fleet, and one node's part of a workload."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from queue import Full, Queue
from typing import Any, TypeVar

from trinet.core.errors import CheckError, LinkError
from trinet.core.task import Task
from trinet.engine.node import NodeEngine
from trinet.engine.work import Work
from trinet.engine.workload import Assignment, Workload
from trinet.link.base import POLL_SECONDS

CANCEL_SECONDS = 0.3
Result = TypeVar("Result")


class Worker:
    """Stops at the node's first failed check or lasting break. Only finished works leave it."""

    def __init__(self, node: NodeEngine, workload: Workload, task: Task) -> None:
        self.node, self.workload, self._task = node, workload, task
        self.left = deque(workload.assignments)
        self.kept_receipts = task.tally_of(node.peer).receipts
        """The node's receipts, less those of work that it did not finish."""
        self.error: CheckError | LinkError | None = None

    def run(self, deliver: Callable[[Work], None]) -> None:
        try:
            for work in self.node.work_through(self.workload, self._task):
                self.node.raise_if_failed()
                if work.finished:
                    matrix, vectors = self.left.popleft()
                    if rest := vectors[len(work.vectors) :]:
                        self.left.appendleft(Assignment(matrix, rest))
                    self.kept_receipts += work.jobs
                    deliver(work)
        except (CheckError, LinkError) as error:
            self.error = error
            self.node.examine_memory()


class NodeThreads:
    """A thread for each node, which Ctrl-C in the caller's thread stops too."""

    def __init__(self, nodes: Sequence[NodeEngine]) -> None:
        self._links, self._pool = [node.session.link for node in nodes], ThreadPoolExecutor(len(nodes))
        self._futures: list[Future[Any]] = []

    @contextmanager
    def running(self, tasks: Sequence[Callable[[], Result]]) -> Iterator[list[Future[Result]]]:
        """Leaving early cancels the links' waits. A link that cannot be cancelled is left to its own timeout."""
        self._futures = []
        try:
            for task in tasks:
                self._futures.append(self._pool.submit(task))
            yield self._futures
        except BaseException:
            for link in self._links:
                link.cancelled = True
            wait(self._futures, CANCEL_SECONDS)
            raise

    def wait_for_stragglers(self) -> None:
        wait(self._futures)
        for link in self._links:
            link.cancelled = False


def run_together(workers: Sequence[Worker], threads: NodeThreads) -> Iterator[Work]:
    # Bounded, so that fast nodes wait for the checks instead of filling memory.
    finished = Queue[Work | None](2 * len(workers))

    def run(worker: Worker) -> None:
        def deliver(work: Work | None) -> None:
            while not worker.node.session.link.cancelled:
                with suppress(Full):
                    return finished.put(work, timeout=POLL_SECONDS)

        try:
            worker.run(deliver)
        finally:
            deliver(None)

    with threads.running([partial(run, worker) for worker in workers]) as futures:
        for _ in workers:
            yield from iter(finished.get, None)
        for future in futures:
            future.result()
