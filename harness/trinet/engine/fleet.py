"""Several nodes as one engine. Each has a thread, and keeps its share of the rows so that they stay resident."""

from collections.abc import Generator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import TypeVar

import numpy as np

from trinet.core.errors import CheckError, InputError, LinkError
from trinet.core.matrix import Matrix, operands
from trinet.core.receipts import Product, Receipts
from trinet.core.tally import HOLE
from trinet.core.task import Task, node_name
from trinet.core.trits import Integers
from trinet.engine.node import NodeEngine
from trinet.engine.work import Work
from trinet.engine.workers import NodeThreads, Worker, run_together
from trinet.engine.workload import Assignment, NodeBackedEngine, Workload

Owner = TypeVar("Owner")
Shard = tuple[NodeEngine, list[tuple[int, Matrix]]]
"""A node, and its parts of some matrices, each with the index of its matrix."""


def shard(matrices: Sequence[Matrix], nodes: Sequence[Owner]) -> list[tuple[Owner, list[tuple[int, Matrix]]]]:
    """Cut the rows, taken end to end, into runs of equal weight. Most matrices stay whole, so few vectors go twice."""
    total = sum(matrix.rows * matrix.columns * matrix.planes for matrix in matrices)
    shares: list[tuple[Owner, list[tuple[int, Matrix]]]] = [(node, []) for node in nodes]
    before = 0
    for index, matrix in enumerate(matrices):
        row_size = matrix.columns * matrix.planes
        cuts = [(total * node // len(nodes) - before) // row_size for node in range(len(nodes) + 1)]
        cuts = [min(max(cut, 0), matrix.rows) for cut in cuts]
        for (_, parts), start, stop in zip(shares, cuts, cuts[1:], strict=False):
            if start < stop:
                parts.append((index, matrix.part(start, stop)))
        before += matrix.rows * row_size
    return [share for share in shares if share[1]]


class Fleet(NodeBackedEngine):
    def __init__(self, nodes: Sequence[NodeEngine]) -> None:
        ports: dict[int | None, str] = {}
        for peer in (node.peer for node in nodes):
            if peer.node_id in ports:
                raise InputError(
                    f"{ports[peer.node_id]} and {peer.port} both answer as node {node_name(peer.node_id or 0)}"
                )
            ports[peer.node_id] = peer.port
        self._nodes, self.task = nodes, nodes[0].task
        self.protocol, self.check, self.answerer = (
            " and ".join(dict.fromkeys(getattr(node, name) for node in nodes))
            for name in ("protocol", "check", "answerer")
        )
        self.sums_rows = any(node.sums_rows for node in nodes)
        self._losses: list[tuple[NodeEngine, list[NodeEngine]]] = []
        """Each node that was dropped, in order, with those that were then left."""
        self._retired: set[NodeEngine] = set()
        self._threads, self._turn = NodeThreads(nodes), Lock()

    @property
    def nodes(self) -> Sequence[NodeEngine]:
        return self._nodes

    def enrol(self, task: Task) -> None:
        for node in self._living:
            node.enrol(task)

    def product(self, matrices: Sequence[Matrix], vectors: Integers, task: Task) -> Product:
        stack, vectors = operands(matrices, vectors)
        results = [np.empty((len(vectors), matrix.rows), np.int64) for matrix in stack]
        receipts: dict[tuple[int, int], Sequence[Receipts]] = {}

        def serve(node: NodeEngine, shares: list[Shard]) -> LinkError | None:
            own = [parts for owner, parts in shares if owner is node]
            try:
                products = [node.product([part for _, part in parts], vectors, task) for parts in own]
            except LinkError as error:
                return error
            for parts, product in zip(own, products, strict=True):
                receipts[parts[0][0], parts[0][1].first_row] = product.receipts
                for (index, part), result in zip(parts, product.results, strict=True):
                    start = part.first_row - stack[index].first_row
                    results[index][:, start : start + part.rows] = result
            return None

        with self._turn:
            self._threads.wait_for_stragglers()
            self._raise_if_unusable()
            # Shares move as the nodes were lost, so that those which stayed keep their rows.
            waiting, done, moved = shard(stack, self._nodes), list[Shard](), 0
            while waiting:
                for lost, heirs in self._losses[moved:]:
                    waiting = [
                        new for share in waiting for new in (_divide(share, heirs) if share[0] is lost else [share])
                    ]
                nodes, moved = list(self._living), len(self._losses)
                with self._threads.running([partial(serve, node, waiting) for node in nodes]) as futures:
                    wait(futures)
                self._raise_if_unusable()
                for node, future in zip(nodes, futures, strict=True):
                    if error := future.result():
                        self._drop(node, error, task)
                # A node that is lost later in this loop has finished its part, but a log takes no receipts from it.
                done += [share for share in waiting if share[0] in self._living]
                waiting = [share for share in waiting + done if share[0] not in self._living]
                done = [share for share in done if share[0] in self._living]
        kept = sorted((parts[0][0], parts[0][1].first_row) for _, parts in done)
        return Product(results, [receipt for place in kept for receipt in receipts[place]])

    def work_through(self, workload: Workload, task: Task) -> Generator[Work, None, None]:
        """In rounds: what a lost node left undone is shared among the others once they have finished their own."""
        self.jobs, left = 0, list(workload.assignments)
        while left:
            workers = [
                Worker(
                    node,
                    replace(workload, assignments=[Assignment(part, left[at].vectors) for at, part in parts]),
                    task,
                )
                for node, parts in shard([matrix for matrix, _ in left], self._living)
            ]
            self.jobs += sum(worker.node.count_workload(worker.workload) for worker in workers)
            yield from run_together(workers, self._threads)
            left = [assignment for worker in workers for assignment in worker.left]
            for worker in workers:
                # The receipts of work that was not finished count for nothing.
                task.tally_of(None).receipts -= task.tally_of(worker.node.peer).receipts - worker.kept_receipts
            for worker in workers:
                if worker.error:
                    self._drop(worker.node, worker.error, task)
            self.jobs -= sum(
                worker.node.count_workload(replace(workload, assignments=worker.left)) for worker in workers
            )

    def retire_failed(self, task: Task) -> bool:
        with self._turn:
            failed = [node for node in self._nodes if node.peer.failure and node not in self._retired]
            for node in failed:
                self._retired.add(node)
                node.peer.dropped = str(node.peer.failure)
                self._losses.append((node, [other for other in self._living if other is not node]))
            # A failure that is no one node's could be any node's.
            return bool(failed and self._living)

    def _raise_if_unusable(self) -> None:
        """After a node has failed a check, and until it is retired, not even the others give a product."""
        for node in (node for node in self._nodes if node not in self._retired):
            try:
                node.raise_if_failed()
            except CheckError as error:
                node.peer.dropped = str(error)
                raise CheckError(f"{node.peer}: {error}") from error
        if not self._living:
            raise LinkError("no node is left")

    def _drop(self, node: NodeEngine, error: CheckError | LinkError, task: Task) -> None:
        node.peer.dropped = str(error)
        self._losses.append((node, [other for other in self._living if other is not node]))
        if not self._living:
            raise type(error)(f"no node is left; the last was {node.peer}: {error}")
        # What it left unanswered is asked again elsewhere.
        tally = task.tally_of(node.peer)
        tally.retries += tally.rejected.pop(HOLE, 0)

    @property
    def _living(self) -> Sequence[NodeEngine]:
        return self._losses[-1][1] if self._losses else self._nodes


def _divide(share: Shard, heirs: Sequence[NodeEngine]) -> list[Shard]:
    _, parts = share
    divided = shard([part for _, part in parts], heirs)
    return [(heir, [(parts[index][0], part) for index, part in assignments]) for heir, assignments in divided]
