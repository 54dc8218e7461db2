"""What every engine that talks to a node has in common."""

from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import CheckError, LinkError
from trinet.core.matrix import Matrix
from trinet.core.task import HOLE
from trinet.core.trits import Integers
from trinet.engine.witness import Witness
from trinet.engine.work import Stack, Work
from trinet.engine.workload import NodeBackedEngine, Workload
from trinet.session.conditions import Judgement
from trinet.session.groups import RequestGroup
from trinet.session.session import Session


class NodeEngine(NodeBackedEngine):
    check = "every result recomputed"

    def __init__(self, session: Session, witness: Witness) -> None:
        self.session, self.tally, self.answerer = session, session.tally, session.link.answerer
        self.witness, self._turn = witness, Lock()

    @abstractmethod
    def count_jobs(self, stack: Stack, vectors: int, digits: int) -> int: ...

    @abstractmethod
    def _jobs_a_row(self, work: Work) -> int | Integers:
        """How many accepted jobs make one result."""

    @abstractmethod
    def _plan(self, work: Work) -> Iterator[RequestGroup | None]:
        """The groups for every job from `work.settled` on. Nothing sent before a break may be relied on."""

    @abstractmethod
    def _probe(self) -> RequestGroup:
        """One request that does no work."""

    def _resume(self) -> None:
        """Called before planning, at the start and after each break."""

    def _accepted(self, judgement: Judgement) -> None:
        """Called after each group, for what its accepted answers show of the node's state."""

    def _finish(self, work: Work) -> None:
        """Called once every job that was sent is settled, for those that were skipped."""

    def _forget_state(self) -> None:
        """Called when work was cut off at an unknown point."""
        self.session.greet_again()

    def stream(self, works: Iterable[Work], *, last: bool = False) -> Generator[Work, None, None]:
        """Send the works back to back, yielding the one that has moved on after each group.

        With `last`, a probe follows them, whose answer would be displaced by any answer too many.
        """
        waiting, open_works = iter(works), deque[Work]()

        def plan() -> Iterator[RequestGroup | None]:
            self._resume()
            for work in list(open_works):
                yield from self._plan(work)
            for work in waiting:
                work.jobs = self.count_jobs(work.stack, *work.digits.shape[:2])
                work.jobs_a_row = self._jobs_a_row(work)
                work.node_id = self.session.identity.node_id
                open_works.append(work)
                yield from self._plan(work)
            if last:
                yield self._probe()

        for judgement in self.session.carry(plan):
            self._accepted(judgement)
            if open_works:
                self._testify(open_works[0], judgement)
                yield open_works.popleft() if open_works[0].finished else open_works[0]

    def _testify(self, work: Work, judgement: Judgement) -> None:
        """Pass on a group's receipts, up to the first that failed."""
        if self.witness.keeps_receipts:
            flaws = judgement.flaws
            count = int(flaws.nonzero()[0][0]) if flaws.any() else len(flaws)
            if count and (evidence := judgement.group.evidence(judgement.answers, count)):
                self.witness.settled(work, evidence)

    def count_workload(self, sweep: Workload) -> int:
        return sum(self.count_jobs((piece.matrix,), len(piece.vectors), sweep.digits) for piece in sweep.pieces)

    def sweep(self, sweep: Workload) -> Generator[Work, None, None]:
        self.jobs = self.count_workload(sweep)
        return self.stream(sweep.works(), last=True)

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        work = Work(matrices, vectors, skips_zeros=True)
        with self._turn:
            self.raise_if_any_failed()
            try:
                for _ in self.stream([work]):
                    self.raise_if_any_failed()
            except BaseException as error:
                if not isinstance(error, LinkError):
                    self._forget_state()
                if isinstance(error, Exception):
                    self.raise_if_any_failed()
                raise
            if not all(rows.all() for rows in work.complete()):
                raise CheckError("a result lacks one of its receipts")
            self._finish(work)
        return work.products()

    def raise_if_any_failed(self) -> None:
        """A node that has failed a check once is not used again."""
        if self.tally.failed:
            failure = next((item for item in self.tally.failures if item.reason != HOLE), None)
            raise CheckError(f"{failure.where}: {failure.detail}" if failure else "an answer failed a check")
