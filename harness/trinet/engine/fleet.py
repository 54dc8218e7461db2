"""Several nodes as one engine. Each has a thread, and keeps its share of the rows so that they stay resident."""

from collections.abc import Generator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import CheckError, InputError, LinkError
from trinet.core.matrix import Matrix, operands
from trinet.core.task import HOLE, Tally
from trinet.core.trits import Integers
from trinet.engine.node import NodeEngine
from trinet.engine.work import Work
from trinet.engine.workers import NodeThreads, Worker, run_together
from trinet.engine.workload import NodeBackedEngine, Piece, Workload
from trinet.session.keys import node_name

Node = TypeVar("Node")
Share = tuple[NodeEngine, list[tuple[int, Matrix]]]
"""A node, and its parts of some matrices, each with the index of its matrix."""


def shard(matrices: Sequence[Matrix], nodes: Sequence[Node]) -> list[tuple[Node, list[tuple[int, Matrix]]]]:
    """Cut the rows, taken end to end, into runs of equal weight. Most matrices stay whole, so few vectors go twice."""
    total = sum(matrix.weights.size * matrix.planes for matrix in matrices)
    shares: list[tuple[Node, list[tuple[int, Matrix]]]] = [(node, []) for node in nodes]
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
        for node in nodes:
            node_id, port = node.session.identity.node_id, node.session.link.name
            if node_id in ports:
                raise InputError(f"{ports[node_id]} and {port} both answer as node {node_name(node_id or 0)}")
            ports[node_id] = port
        self._nodes = nodes
        self.protocol, self.check, self.answerer = (
            " and ".join(dict.fromkeys(getattr(node, name) for node in nodes))
            for name in ("protocol", "check", "answerer")
        )
        self.sums_rows = any(node.sums_rows for node in nodes)
        self._losses: list[tuple[NodeEngine, list[NodeEngine]]] = []
        """Each node that was dropped, in order, with those that were then left."""
        self._abandoned_receipts = 0
        self._threads, self._turn = NodeThreads(nodes), Lock()

    @property
    def tally(self) -> Tally:  # type: ignore[override]
        tally = sum((_named_tally(node) for node in self._nodes), Tally())
        tally.receipts -= self._abandoned_receipts
        if self._living:
            # What a lost node left unanswered is asked again elsewhere.
            tally.retries += tally.rejected.pop(HOLE, 0)
        return tally

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        stack, vectors = operands(matrices, vectors)
        products = [np.empty((len(vectors), matrix.rows), np.int64) for matrix in stack]

        def serve(node: NodeEngine, shares: list[Share]) -> LinkError | None:
            for parts in (parts for owner, parts in shares if owner is node):
                try:
                    results = node.multiply([part for _, part in parts], vectors)
                except LinkError as error:
                    return error
                for (index, part), result in zip(parts, results, strict=True):
                    start = part.first_row - stack[index].first_row
                    products[index][:, start : start + part.rows] = result
            return None

        with self._turn:
            self._threads.wait_for_stragglers()
            self._raise_if_unusable()
            # Shares move as the nodes were lost, so that those which stayed keep their rows.
            waiting, moved = shard(stack, self._nodes), 0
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
                        self._drop(node, error)
                waiting = [share for share in waiting if share[0] not in self._living]
        return products

    def _raise_if_unusable(self) -> None:
        """After any node has failed a check, the fleet gives no product, not even from the others."""
        for node in self._nodes:
            try:
                node.raise_if_any_failed()
            except CheckError as error:
                node.session.dropped = str(error)
                raise CheckError(f"{_name(node)}: {error}") from error
        if not self._living:
            raise LinkError("no node is left")

    def sweep(self, sweep: Workload) -> Generator[Work, None, None]:
        """In rounds: what a lost node left undone is shared among the others once they have finished their own."""
        self.jobs, pieces = 0, list(sweep.pieces)
        while pieces:
            workers = [
                Worker(node, replace(sweep, pieces=[Piece(part, pieces[index].vectors) for index, part in parts]))
                for node, parts in shard([piece.matrix for piece in pieces], self._living)
            ]
            self.jobs += sum(worker.node.count_workload(worker.sweep) for worker in workers)
            yield from run_together(workers, self._threads)
            pieces = [piece for worker in workers for piece in worker.left]
            for worker in workers:
                self._abandoned_receipts += worker.node.tally.receipts - worker.kept_receipts
            for worker in workers:
                if worker.error:
                    self._drop(worker.node, worker.error)
            self.jobs -= sum(worker.node.count_workload(replace(sweep, pieces=worker.left)) for worker in workers)

    def _drop(self, node: NodeEngine, error: CheckError | LinkError) -> None:
        node.session.dropped = str(error)
        self._losses.append((node, [other for other in self._living if other is not node]))
        if not self._living:
            raise type(error)(f"no node is left; the last was {_name(node)}: {error}")

    @property
    def _living(self) -> Sequence[NodeEngine]:
        return self._losses[-1][1] if self._losses else self._nodes


def _divide(share: Share, heirs: Sequence[NodeEngine]) -> list[Share]:
    _, parts = share
    divided = shard([part for _, part in parts], heirs)
    return [(heir, [(parts[index][0], part) for index, part in pieces]) for heir, pieces in divided]


def _name(node: NodeEngine) -> str:
    return f"node {node_name(node.session.identity.node_id or 0)} on {node.session.link.name}"


def _named_tally(node: NodeEngine) -> Tally:
    failures = [replace(failure, where=f"{_name(node)}, {failure.where}") for failure in node.tally.failures]
    return replace(node.tally, failures=failures, rejected=node.tally.rejected.copy())
