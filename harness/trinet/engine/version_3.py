"""Products on a node of version 3, which joins a row's planes itself and sends only the bits that results need."""

from collections.abc import Iterator

import numpy as np

from trinet.core.errors import InputError
from trinet.core.tally import HOLE, Failure
from trinet.core.trits import largest
from trinet.engine.block_sizes import even_blocks, expected_bits, tapered_blocks
from trinet.engine.dram import DramStart
from trinet.engine.pages import USES_IN_A_TEXT, Memory
from trinet.engine.passes import PassPlan, RowPass
from trinet.engine.resident import ResidentEngine, send_vectors
from trinet.engine.row_pages import RowPage, RowSpan, padded_words, row_spans
from trinet.engine.work import Stack, Work
from trinet.session.bring_up import MemoryFailure, margins_in_words
from trinet.session.groups import BARRIER, RequestGroup
from trinet.session.session import Session
from trinet.wire import v3

MOST_BLOCK_ROWS = 1024
"""Narrow results would otherwise keep a node silent for longer than a network's answers are awaited."""


class Version3Engine(ResidentEngine):
    """A text's results get the bits that the last ones needed, and a block that overflows is asked for again.

    A run's get enough for any result, in blocks that are known beforehand, so that its jobs can be counted.
    """

    _digest_words = 1 << 15

    def __init__(self, session: Session, afresh: bool = False) -> None:
        """It starts the node's memory if that is closed, or `afresh`."""
        super().__init__(session)
        self._afresh = afresh
        self._start: DramStart | None = None
        for judgement in session.exchange(self._prepare):
            self._accepted(judgement)

    def count_jobs(self, stack: Stack, vectors: int, digits: int) -> int:
        spans = self._spans(stack)
        passes, rest = divmod(vectors, most := self._most_vectors(spans[0]))
        groups = (passes, most), (bool(rest), rest)
        return sum(
            times * len(self._run_blocks(span, size, digits)) for times, size in groups if times for span in spans
        )

    def _jobs_in(self, work: Work) -> int:
        """A text's are not known beforehand, so they count as one."""
        return 1 if work.skips_zeros else super()._jobs_in(work)

    def _prepare(self) -> Iterator[RequestGroup | None]:
        """A node whose INFO gives no capacity has not had its memory started since its last reset."""
        memory = self._memory
        yield from super()._prepare()
        assert self._requester
        if self._memory is not memory:
            self._start = None
        if self._afresh or not self._memory.capacity:
            self._start = self._start or DramStart(self.info.burst_words)
            try:
                yield from self._start.plan(self._requester)
            except MemoryFailure as error:
                self._start, failure = None, Failure(HOLE, "the memory", str(error))
                self.session.state.task.reject(self.peer, HOLE, lambda: failure)
                raise MemoryFailure(f"{self.peer} is not used: {error}") from None
            self._memory, self._afresh = Memory(self._start.words, is_empty=True), False
            self.peer.memory = f"its DDR3 passed the test, with margins of {margins_in_words(self._start.eyes)}"
        self.capacity = self._memory.capacity

    def _spans(self, stack: Stack) -> list[RowSpan]:
        info = self.info
        words = padded_words(stack, info.burst_words)
        most = min(info.vector_words, self.capacity // max(matrix.planes for matrix in stack))
        if words > most:
            columns = most // info.burst_words * info.word_trits
            raise InputError(f"{stack[0].name} is wider than the node's {columns:,} columns")
        return row_spans(stack, self.capacity, words)

    def _most_vectors(self, span: RowSpan) -> int:
        info = self.info
        return min(info.most_vectors, info.vector_words // span.plane_words)

    def _plan(self, work: Work) -> Iterator[RequestGroup | None]:
        yield from self._passes(work)
        while work.skips_zeros:
            yield BARRIER
            if work.finished:
                return
            yield from self._passes(work)

    def _passes(self, work: Work) -> Iterator[RequestGroup | None]:
        """From the work's next place, by page and vector, so that one load serves the whole batch."""
        assert self._requester
        start, vector, row = work.next_place
        cautious, work.overflowed = work.overflowed, False
        for span in (span for span in self._spans(work.stack) if span.start >= start):
            page, step = (yield from self._load(self._requester, span)), self._most_vectors(span)
            assert isinstance(page, RowPage)
            page.uses += (len(work.vectors) - vector) * (USES_IN_A_TEXT if work.skips_zeros else 1)
            for first in range(vector, len(work.vectors), step):
                if work.overflowed:
                    return
                vectors, stamps = range(first, min(first + step, len(work.vectors))), self._requester.stamps
                yield send_vectors(self._requester, work.vectors[first : first + step], span.plane_words)
                plan = self._pass_plan(work, span, vectors, row, None if cautious else page.gain)
                yield RowPass(self._requester, work, page, plan, stamps)
                row, cautious = 0, False
            vector = 0

    def _pass_plan(self, work: Work, span: RowSpan, vectors: range, row: int, gain: float | None) -> PassPlan:
        values = work.vectors[vectors.start : vectors.stop].astype(float)
        length = float(np.einsum("vc,vc->v", values, values).max()) ** 0.5
        # No row can give more than the vector's magnitudes times the largest weight.
        bits = v3.bits_for(int(np.abs(values).sum(axis=1).max()) * largest(max(part.planes for part in span.parts)))
        if not work.skips_zeros:
            return PassPlan(
                span, vectors, row, self._run_blocks(span, len(vectors), work.digit_count, row), bits, length
            )
        bits = bits if gain is None else min(bits, expected_bits(gain, length))
        tapers = self.session.link.datagrams and len(vectors) == len(work.vectors)
        return PassPlan(span, vectors, row, self._cut(span, row, len(vectors), bits, tapers), bits, length)

    def _run_blocks(self, span: RowSpan, vectors: int, digits: int, first_row: int = 0) -> list[tuple[int, int]]:
        bound = largest(digits) * span.parts[0].columns * largest(max(part.planes for part in span.parts))
        return self._cut(span, first_row, vectors, v3.bits_for(bound), tapers=False)

    def _cut(self, span: RowSpan, skipped: int, vectors: int, bits: int, tapers: bool) -> list[tuple[int, int]]:
        """The rows and the planes of each block."""
        room = min(self._block_bytes, v3.MOST_RESULT_BYTES)
        most, blocks = max(min(8 * room // (bits * vectors), MOST_BLOCK_ROWS), 1), []
        bursts = span.plane_words // self.info.burst_words
        for rows, planes in span.runs():
            if (left := rows - skipped) > 0:
                sizes = (
                    tapered_blocks(left, most, bursts * planes, bits * vectors) if tapers else even_blocks(left, most)
                )
                blocks += [(size, planes) for size in sizes]
            skipped = max(skipped - rows, 0)
        return blocks
