"""What every engine that talks to one node has in common."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from threading import Lock

from trinet.core.errors import CheckError, LinkError
from trinet.core.matrix import Matrix
from trinet.core.receipts import Product, Receipts
from trinet.core.task import Task
from trinet.core.trits import Integers
from trinet.engine.work import Stack, Work
from trinet.engine.workload import NodeBackedEngine, Workload
from trinet.session.conditions import Judgement
from trinet.session.groups import RequestGroup
from trinet.session.session import Session


class NodeEngine(NodeBackedEngine):
    check = "every result recomputed"

    def __init__(self, session: Session) -> None:
        self.session, self.peer, self.answerer = session, session.peer, session.link.answerer
        self.task, self._turn = session.state.task, Lock()

    @property
    def nodes(self) -> Sequence["NodeEngine"]:
        return [self]

    @abstractmethod
    def count_jobs(self, stack: Stack, vectors: int, digits: int) -> int: ...

    @abstractmethod
    def _jobs_a_row(self, work: Work) -> int | Integers:
        """How many accepted jobs make one result."""

    @abstractmethod
    def _plan(self, work: Work) -> Iterator[RequestGroup | None]:
        """The groups for every job from `work.settled` on. Nothing sent before a break may be relied on."""

    @abstractmethod
    def _idle_request(self) -> RequestGroup:
        """One request that does no work."""

    @abstractmethod
    def _prepare(self) -> Iterable[RequestGroup | None]:
        """What goes ahead of the plan, at the start and after each break."""

    def examine_memory(self) -> None:
        """Called as work ends, however it does, to say more of any wrong answer."""

    def _jobs_in(self, work: Work) -> int:
        return self.count_jobs(work.stack, len(work.vectors), work.digit_count)

    def _accepted(self, judgement: Judgement) -> None:
        """Called after each group, for what its accepted answers show of the node's state."""

    def _closing_receipts(self, work: Work) -> list[Receipts]:
        """For the jobs that were skipped after the last one that was sent."""
        return []

    def _forget_state(self) -> None:
        """Called when work was cut off at an unknown point."""
        self.session.greet_again()

    def enrol(self, task: Task) -> None:
        task.tally_of(self.peer)
        task.on_node(self.peer)

    def count_workload(self, workload: Workload) -> int:
        return sum(
            self.count_jobs((matrix,), len(vectors), workload.digits) for matrix, vectors in workload.assignments
        )

    def work_through(self, workload: Workload, task: Task) -> Generator[Work, None, None]:
        self.jobs = self.count_workload(workload)
        try:
            for work in self._stream(workload.works(), task, task.on_receipts, closing_probe=True):
                if task.keeps_receipts and work.finished and work.is_complete:
                    task.on_results(work.operands, work.products()[0])
                yield work
        except (CheckError, LinkError):
            self.examine_memory()
            raise
        self.examine_memory()

    def product(self, matrices: Sequence[Matrix], vectors: Integers, task: Task) -> Product:
        work, receipts = Work(matrices, vectors, skips_zeros=True), list[Receipts]()
        with self._turn:
            self.raise_if_failed()
            try:
                for _ in self._stream([work], task, receipts.append):
                    self.raise_if_failed()
            except BaseException as error:
                if isinstance(error, Exception):
                    self.examine_memory()
                if not isinstance(error, LinkError):
                    self._forget_state()
                if isinstance(error, Exception):
                    self.raise_if_failed()
                raise
        if not work.is_complete:
            raise CheckError("a result lacks one of its receipts")
        self.peer.weights_multiplied += work.sums.size * work.vectors.shape[1]
        return Product(work.products(), receipts + self._closing_receipts(work) if task.keeps_receipts else ())

    def raise_if_failed(self) -> None:
        """A node that has failed a check once is not used again, by any task."""
        if failure := self.peer.failure:
            raise CheckError(f"{failure.where}: {failure.detail}")

    def _stream(
        self, works: Iterable[Work], task: Task, keep: Callable[[Receipts], None], closing_probe: bool = False
    ) -> Iterator[Work]:
        """Send the works back to back, yielding the one that has moved on after each group.

        An extra answer at the end would land in the closing probe's place, and fail its nonce.
        """
        waiting, open_works = iter(works), deque[Work]()

        def plan() -> Iterator[RequestGroup | None]:
            yield from self._prepare()
            for work in list(open_works):
                yield from self._plan(work)
            for work in waiting:
                work.jobs = self._jobs_in(work)
                work.jobs_a_row, work.node_id = self._jobs_a_row(work), self.peer.node_id or 0
                open_works.append(work)
                yield from self._plan(work)
            if closing_probe:
                yield self._idle_request()

        self.session.serve(task)
        for judgement in self.session.exchange(plan):
            self._accepted(judgement)
            if task.keeps_receipts and (receipts := judgement.receipts()):
                keep(receipts)
            if open_works:
                yield open_works.popleft() if open_works[0].finished else open_works[0]
