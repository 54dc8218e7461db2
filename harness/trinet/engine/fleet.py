"""Several nodes as one engine. Each has a thread, and keeps its share of the rows so that they stay resident."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from trinet.engine.node import NodeEngine
from trinet.engine.sweep import Piece, Sweep, Sweeper
from trinet.engine.work import Stack, Work
from trinet.engine.workers import Worker, run_together
from trinet.errors import CheckError, InputError, LinkError
from trinet.keys import node_name
from trinet.link.breaks import HOLE
from trinet.matrix import Matrix, operands
from trinet.tally import Tally
from trinet.trits import Integers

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


class Fleet(Sweeper):
    def __init__(self, nodes: Sequence[NodeEngine]) -> None:
        ports: dict[int | None, str] = {}
        for node in nodes:
            node_id, port = node.session.identity.node_id, node.session.link.name
            if node_id in ports:
                raise InputError(f"{ports[node_id]} and {port} both answer as node {node_name(node_id or 0)}")
            ports[node_id] = port
        self._nodes, self._living = nodes, list(nodes)
        self.protocol, self.check, self.answerer = (
            " and ".join(dict.fromkeys(getattr(node, name) for node in nodes))
            for name in ("protocol", "check", "answerer")
        )
        self._shares: dict[Stack, list[Share]] = {}
        self._abandoned_receipts = 0
        self._pool = ThreadPoolExecutor(len(nodes))
        self._count()

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        stack, vectors = operands(matrices, vectors)
        products = [np.empty((len(vectors), matrix.rows), np.int64) for matrix in stack]

        def serve(node: NodeEngine, shares: list[Share]) -> LinkError | None:
            for _, parts in shares:
                try:
                    results = node.multiply([part for _, part in parts], vectors)
                except LinkError as error:
                    return error
                except CheckError as error:
                    node.session.dropped = str(error)
                    raise CheckError(f"{_name(node)}: {error}") from error
                for (index, part), result in zip(parts, results, strict=True):
                    start = part.first_row - stack[index].first_row
                    products[index][:, start : start + part.rows] = result
            return None

        done: list[Share] = []
        waiting = self._shares.get(stack) or shard(stack, self._living)
        try:
            while waiting:
                waiting, nodes = [moved for share in waiting for moved in self._rehome(share)], list(self._living)
                by_node = [[share for share in waiting if share[0] is node] for node in nodes]
                for node, error in zip(nodes, list(self._pool.map(serve, nodes, by_node)), strict=True):
                    if error:
                        self._drop(node, error)
                done += [share for share in waiting if share[0] in self._living]
                waiting = [share for share in waiting if share[0] not in self._living]
        finally:
            self._count()
        self._shares[stack] = done
        return products

    def _rehome(self, share: Share) -> list[Share]:
        node, parts = share
        if node in self._living:
            return [share]
        moved = shard([part for _, part in parts], self._living)
        return [(heir, [(parts[index][0], part) for index, part in pieces]) for heir, pieces in moved]

    def sweep(self, sweep: Sweep) -> Iterator[Work]:
        """In rounds: what a lost node left undone is shared among the others once they have finished their own."""
        self.jobs, pieces = 0, list(sweep.pieces)
        while pieces:
            workers = [
                Worker(node, replace(sweep, pieces=[Piece(part, pieces[index].vectors) for index, part in parts]))
                for node, parts in shard([piece.matrix for piece in pieces], self._living)
            ]
            self.jobs += sum(worker.node.count_sweep(worker.sweep) for worker in workers)
            try:
                for work in run_together(workers, self._pool):
                    self._count()
                    yield work
                pieces = [piece for worker in workers for piece in worker.left]
                for worker in workers:
                    self._abandoned_receipts += worker.node.tally.receipts - worker.kept_receipts
                for worker in workers:
                    if worker.error:
                        self._drop(worker.node, worker.error)
                self.jobs -= sum(worker.node.count_sweep(replace(sweep, pieces=worker.left)) for worker in workers)
            finally:
                self._count()

    def _drop(self, node: NodeEngine, error: CheckError | LinkError) -> None:
        node.session.dropped = str(error)
        self._living.remove(node)
        if not self._living:
            raise type(error)(f"no node is left; the last was {_name(node)}: {error}")

    def _count(self) -> None:
        tally = sum((_named_tally(node) for node in self._nodes), Tally())
        tally.receipts -= self._abandoned_receipts
        if self._living:
            # What a lost node left unanswered is asked again elsewhere.
            tally.retries += tally.rejected.pop(HOLE, 0)
        self.tally = tally


def _name(node: NodeEngine) -> str:
    return f"node {node_name(node.session.identity.node_id or 0)} on {node.session.link.name}"


def _named_tally(node: NodeEngine) -> Tally:
    failures = [replace(failure, where=f"{_name(node)}, {failure.where}") for failure in node.tally.failures]
    return replace(node.tally, failures=failures, rejected=node.tally.rejected.copy())
