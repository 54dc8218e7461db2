"""Follows the nodes and their receipts: every job has one, once, in order. This needs no key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix
from trinet.core.task import node_name
from trinet.core.text import quoted
from trinet.engine.work import Stack, chunk_jobs, height
from trinet.log.finding import Finding, require
from trinet.log.records import Blocks, Node, Part, Passes, ReceiptRecord, Span, Sparse
from trinet.wire.common import TAG_SIZE

NONCE_SIZE = 4
KEPT_STACKS = 2048
BLOCKS, PASSES = -2, -3
"""In place of a version 1 opcode, for the receipts of versions 2 and 3."""


class RowCounts:
    """How many vectors each row has had. A row gets its vectors in order, so this is all there is to remember."""

    def __init__(self, matrices: Sequence[Matrix]) -> None:
        self.all = np.zeros(sum(matrix.rows for matrix in matrices), np.int64)
        views = np.split(self.all, np.cumsum([matrix.rows for matrix in matrices])[:-1])
        self.by_matrix = {matrix.name: view for matrix, view in zip(matrices, views, strict=True)}

    def of(self, part: Part) -> NDArray[np.int64]:
        return self.by_matrix[part.matrix][part.first_row : part.first_row + part.rows]

    def require(self, least: int, what: str) -> None:
        """Every row has had `least` vectors."""
        if self.all.min() < least:
            name, counts = next(item for item in self.by_matrix.items() if item[1].min() < least)
            row = int(counts.argmin())
            raise Finding(f"{name} row {row} has no {what} for vector {counts[row]}", None, name, row)


@dataclass
class Share:
    """What one node did, and what the operator says that it is."""

    node_id: str
    port: str
    answerer: str
    receipts: int = 0
    rows: int = 0
    """Rows times vectors, of the work that it finished."""
    lost: bool = False


@dataclass
class _Progress:
    span: Span
    op: int
    lanes: list[int]
    """The next row of each vector, or for version 1 the next job of them all."""
    length: int

    @property
    def finished(self) -> bool:
        return self.lanes[-1] == self.length


class Ledger:
    def __init__(self, matrices: Sequence[Matrix], digits: int, by_vector: bool) -> None:
        """Each node's work goes matrix by matrix, or with `by_vector`, position by position."""
        self._digits, self._by_vector = digits, by_vector
        self.shares: list[Share] = []
        self.begin(matrices)
        self.restart()

    def begin(self, matrices: Sequence[Matrix]) -> None:
        """Work on these matrices starts from the first vector."""
        self._matrices = {matrix.name: (order, matrix) for order, matrix in enumerate(matrices)}
        self._stacks = lru_cache(KEPT_STACKS)(self._stack_of)
        self.receipted = RowCounts(matrices)
        self._latest: dict[int, _Progress] = {}

    def restart(self) -> None:
        """A resumed run greets its nodes afresh."""
        self.nodes: dict[int, Share] = {}
        self._latest = {}
        self._redoing = False

    def join(self, record: Node) -> None:
        require(record.node not in self.nodes, "a node joins twice")
        self.nodes[record.node] = Share(node_name(record.node), record.port, record.answerer)
        self.shares.append(self.nodes[record.node])

    def lose(self, node: int | None) -> None:
        """Its work may now be done again by the others, out of turn."""
        if node in self.nodes:
            self.nodes[node].lost = self._redoing = True

    def stack(self, span: Span) -> Stack:
        return self._stacks(span.parts)

    def _stack_of(self, named: tuple[Part, ...]) -> Stack:
        parts = []
        for part in named:
            require(part.matrix in self._matrices, f"the plan has no matrix {quoted(part.matrix, 40)}")
            matrix = self._matrices[part.matrix][1]
            require(part.first_row + part.rows <= matrix.rows, f"{matrix.name} has only {matrix.rows:,} rows")
            parts.append(matrix.part(part.first_row, part.first_row + part.rows))
        return tuple(parts)

    def add(self, receipts: ReceiptRecord) -> bool:
        """Says whether these are the last receipts of their span."""
        span, stack = receipts.span, self.stack(receipts.span)
        require(span.node in self.nodes and not self.nodes[span.node].lost, "receipts come from an absent node")
        width = 1
        if isinstance(receipts, Passes):
            op, lanes, length = PASSES, span.count, sum(part.rows for part in span.parts)
            lane, width, first, size = receipts.vector, receipts.vectors, receipts.first_row, sum(receipts.blocks)
            count = len(receipts.blocks)
        elif isinstance(receipts, Blocks):
            op, lanes, length = BLOCKS, span.count, height(stack)
            lane, first, size = receipts.vector, receipts.first_row, receipts.rows
            count = -(-size // receipts.block_rows)
        else:
            op, lanes, length = receipts.op, 1, chunk_jobs(receipts.op, stack, span.count * self._digits)
            lane, first = 0, receipts.first_job
            count = len(receipts.tags) // TAG_SIZE
            size = receipts.jobs if isinstance(receipts, Sparse) else count
            require(len(receipts.nonces) == count * NONCE_SIZE, "its nonces and tags differ in number")
        require(len(receipts.tags) == count * TAG_SIZE, "it has the wrong number of tags")
        progress = self._latest.get(span.node)
        if progress is None or progress.finished:
            in_turn = progress is None or self._redoing or self._turn(progress.span) < self._turn(span)
            require(in_turn, "a node's work is repeated or out of order")
            progress = self._latest[span.node] = _Progress(span, op, [0] * lanes, length)
        require((progress.span, progress.op) == (span, op), "receipts of the work before this are missing")
        # No vector gets ahead of the one before it.
        in_place = progress.lanes[lane : lane + width] == [first] * width
        follows = in_place and first + size <= [length, *progress.lanes][lane]
        require(follows, "receipts are missing, repeated or out of order")
        progress.lanes[lane : lane + width] = [first + size] * width
        self.nodes[span.node].receipts += count
        if progress.finished:
            self._credit(span)
        return progress.finished

    def require_settled(self) -> None:
        unfinished = [node for node, progress in self._latest.items() if not progress.finished]
        require(all(self.nodes[node].lost for node in unfinished), "a node's last work lacks receipts")

    def _turn(self, span: Span) -> tuple[int, ...]:
        place = self._matrices[span.parts[0].matrix][0], span.parts[0].first_row
        return (span.first_vector, *place) if self._by_vector else (*place, span.first_vector)

    def _credit(self, span: Span) -> None:
        for part in span.parts:
            counts = self.receipted.of(part)
            wrong = counts != span.first_vector
            # A lost node's finished share of a forward pass may be done again with the rest.
            if self._redoing and self._by_vector:
                wrong &= counts != span.vectors.stop
            if np.count_nonzero(wrong):
                row, due = part.first_row + int(wrong.argmax()), counts[wrong.argmax()]
                detail = f"{part.matrix} row {row} has vector {span.first_vector} where {due} is due"
                raise Finding(detail, None, part.matrix, row)
            counts[:] = span.vectors.stop
            self.nodes[span.node].rows += part.rows * span.count
