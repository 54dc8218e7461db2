"""The group of version 3's MULTIPLY requests, and what its accepted answers mean."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.receipts import PassReceipts
from trinet.core.trits import Int64s
from trinet.engine.block_sizes import updated_gain
from trinet.engine.blocks import name_wrong_rows
from trinet.engine.row_pages import RowPage, RowSpan, exact_product, rows_of
from trinet.engine.work import Work
from trinet.session.v2_groups import Requester, V2Group
from trinet.wire import v2, v3
from trinet.wire.common import Answers, Op


class PassPlan(NamedTuple):
    """Some vectors times a page's rows, from `first_row` to its end."""

    span: RowSpan
    vectors: range
    first_row: int
    blocks: list[tuple[int, int]]
    """The rows and the planes of each."""
    bits: int
    length: float
    """Of the longest vector."""


class RowPass(V2Group):
    """An answer that overflowed is checked like any other, but neither it nor any behind it gives a result."""

    is_work = is_progress = True

    def __init__(self, requester: Requester, work: Work, page: RowPage, plan: PassPlan, stamps: bytes) -> None:
        """`stamps` are from before the vectors were sent."""
        self.page, self._work, self._plan, self._stamps = page, work, plan, stamps
        self._info, self._write_words = requester.info, requester.max_data // v2.VECTOR_WORD_BYTES
        self._vectors, count = work.vectors[plan.vectors.start : plan.vectors.stop], len(plan.vectors)
        self._starts = list(accumulate((rows for rows, _ in plan.blocks), initial=0))
        self._counts, self._credited = [rows * count for rows, _ in plan.blocks], 0
        self._unpacked: tuple[Answers, Int64s, list[int]] | None = None
        address, words, requests = page.address + plan.span.offset(plan.first_row), page.plane_words, []
        for rows, planes in plan.blocks:
            shape = v3.SHAPE.pack(rows, planes, count)
            requests.append(requester.request(Op.MULTIPLY, address, shape, words, 0, plan.bits))
            address += rows * planes * words
        super().__init__(requester.epoch, requests)

    def wrong(self, answers: Answers, authentic: bool) -> NDArray[np.bool_]:
        plan, (results, rests) = self._plan, self._results(answers)
        # Unsigned results never meet the secrets, so that nobody can try guesses against them.
        if authentic and plan.first_row == 0 and not any(rests):
            if self.page.is_right(plan.span.parts, self._vectors, results):
                return np.zeros(len(self), np.bool_)
            self.page.forget_secrets()
        due, bodies = self._due(0, len(self)), answers.body.tobytes()
        wrong = []
        for start, stop in zip(self._starts, self._starts[1:], strict=False):
            body = v3.pack_results(due[start:stop], plan.bits)
            wrong.append(not bodies.startswith(body))
            bodies = bodies[len(body) :]
        return np.array(wrong)

    def mismatch(self, answers: Answers, index: int) -> str:
        start, half = self._starts[index], 1 << self._plan.bits - 1
        got, due = self._results(answers)[0][start : self._starts[index + 1]], self._due(index, index + 1)
        if not (places := np.argwhere(got != (due + half) % (2 * half) - half).tolist()):
            return "what follows its results says wrongly whether one overflowed"
        return name_wrong_rows([(self._name(start + row), got[row, at], due[row, at]) for row, at in places])

    def where(self, index: int) -> str:
        numbers = " and ".join(str(self._work.first_vector + vector) for vector in self._plan.vectors)
        return f"the block of {self._plan.blocks[index][0]} from {self._name(self._starts[index])}, vector {numbers}"

    def credit(self, answers: Answers, accepted: NDArray[np.bool_]) -> None:
        work, plan, (results, rests) = self._work, self._plan, self._results(answers)
        span, vectors, settled = plan.span, plan.vectors, accepted.tolist()
        if work.next_place == (span.start, vectors.start, plan.first_row):
            self._credited = next((at for at, good in enumerate(settled) if good and rests[at]), len(settled))
            work.overflowed = self._credited < len(settled)
        self.spares = sum(settled[self._credited :])
        if not (rows := self._starts[self._credited]):
            return
        good = None if all(settled) else np.repeat(accepted, np.diff(self._starts)[: len(accepted)])[:rows]
        work.add_rows(span.start + plan.first_row, vectors, results[:rows], good)
        if self._credited < len(self):
            work.next_place = span.start, vectors.start, plan.first_row + rows
            return
        if good is None and plan.length:
            seen = max(int(results.max()), -int(results.min())) / plan.length
            self.page.gain = updated_gain(self.page.gain, seen)
        work.next_place = (span.start, vectors.stop, 0) if vectors.stop < len(work.vectors) else (span.stop, 0, 0)
        if work.next_place[0] == sum(matrix.rows for matrix in work.stack):
            work.settled = work.jobs

    def receipts(self, answers: Answers, count: int) -> PassReceipts | None:
        if not (count := min(count, self._credited)):
            return None
        plan, first = self._plan, self.sent[0].header
        return PassReceipts(
            self._work.operands,
            vector=plan.vectors.start,
            vectors=len(plan.vectors),
            first_row=plan.span.start + plan.first_row,
            blocks=[rows for rows, _ in plan.blocks[:count]],
            bits=plan.bits,
            burst_words=self._info.burst_words,
            write_words=self._write_words,
            epoch=self.epoch,
            first_nonce=first.nonce,
            address=first.address,
            stamps=self._stamps,
            tags=answers.tag[:count].tobytes(),
        )

    def _results(self, answers: Answers) -> tuple[Int64s, list[int]]:
        """Rows by vectors, and what follows the results in each answer."""
        if not self._unpacked or self._unpacked[0] is not answers:
            results, rests = v3.unpack_results(answers.body.tobytes(), self._counts, self._plan.bits)
            self._unpacked = answers, results.reshape(-1, len(self._vectors)), rests
        return self._unpacked[1:]

    def _due(self, first: int, stop: int) -> Int64s:
        start, end = (self._plan.first_row + self._starts[block] for block in (first, stop))
        return exact_product(rows_of(self._plan.span.parts, start, end), self._vectors)

    def _name(self, row: int) -> str:
        (part,) = rows_of(self._plan.span.parts, self._plan.first_row + row, self._plan.first_row + row + 1)
        return f"{part.name} row {part.first_row}"
