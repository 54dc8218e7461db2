"""The groups of the resident protocol, and what their accepted answers mean."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.receipts import BlockReceipts
from trinet.engine.pages import Page, PlanePage
from trinet.engine.work import Work, row_name
from trinet.session.v2_groups import Requester, V2Group
from trinet.wire import v2
from trinet.wire.common import TAG_SIZE, Answers, Op

NAMED_ROWS = 4


def name_wrong_rows(rows: Sequence[tuple[str, int, int]]) -> str:
    """From each one's name, the result that came and the right one."""
    named = [f"{name} is {got}, where {due} is right" for name, got, due in rows[:NAMED_ROWS]]
    return "; ".join(named) + (f"; and {len(rows) - NAMED_ROWS} more rows" if len(rows) > NAMED_ROWS else "")


class DigestCheck(V2Group):
    """Asks for digests of spans of a page's place in memory, and tells `found` of each whether it holds the weights."""

    is_progress = True

    def __init__(
        self, requester: Requester, page: Page, offsets: Sequence[int], words: int, found: Callable[[range, bool], None]
    ) -> None:
        self._page, self._requester, self._found = page, requester, found
        self._spans = [range(offset, min(offset + words, page.words)) for offset in offsets]
        requests = (requester.request(Op.DIGEST, page.address + span.start, words=len(span)) for span in self._spans)
        super().__init__(requester.epoch, requests)

    def credit(self, answers: Answers, accepted: NDArray[np.bool_]) -> None:
        for index in np.flatnonzero(accepted).tolist():
            span = self._spans[index]
            due = self._requester.digest(self.sent[index].header, self._page.span(span.start, len(span)))
            self._found(span, answers.body.reshape(-1, TAG_SIZE)[index].tobytes() == due)


class Loads(V2Group):
    is_progress = True

    def __init__(
        self, requester: Requester, page: Page, offsets: Sequence[int], words: int, done: Callable[[list[int]], None]
    ) -> None:
        self._offsets, self._done = offsets, done
        requests = (requester.request(Op.LOAD, page.address + offset, page.span(offset, words)) for offset in offsets)
        super().__init__(requester.epoch, requests)

    def credit(self, answers: Answers, accepted: NDArray[np.bool_]) -> None:
        self._done([self._offsets[index] for index in np.flatnonzero(accepted).tolist()])


class RowBlocks(V2Group):
    """A page's rows from `first_row` on, times one vector, with a receipt for each block of rows."""

    is_work = is_progress = True

    def __init__(
        self,
        requester: Requester,
        work: Work,
        vector: int,
        page: PlanePage,
        page_start: int,
        first_row: int,
        size: int,
        stamps: bytes,
    ) -> None:
        """`stamps` are from before the vector was sent."""
        self._stamps, self._write_words = stamps, requester.max_data // v2.VECTOR_WORD_BYTES
        self._work, self._vector, self.page, self._size = work, vector, page, size
        self._rows, self._stack_row = slice(first_row, None), page_start + first_row
        rows = len(page.trits)
        words = page.words // rows
        # No ternary row can sum to more than the vector's magnitudes do.
        self._width = v2.width_for(int(np.abs(work.vectors[vector].astype(np.int64)).sum()))
        if self._width > (most := requester.info.max_width):
            raise InputError(
                f"a result of {work.stack[0].name} may need {self._width} bytes, and the node's INFO gives a largest "
                f"width of {most}; use --protocol dot6 or mac32"
            )
        requests = (
            requester.request(Op.MULTIPLY, page.address + row * words, b"", words, min(size, rows - row), self._width)
            for row in range(first_row, rows, size)
        )
        super().__init__(requester.epoch, requests)

    def results(self, answers: Answers) -> NDArray[np.int64]:
        return v2.unpack_results(answers.body, self._width)

    def wrong(self, answers: Answers, authentic: bool) -> NDArray[np.bool_]:
        page, vector, results = self.page, self._work.vectors[self._vector], self.results(answers)
        # Unsigned results never meet the secrets, so that nobody can try guesses against them.
        if authentic and self._rows.start == 0 and page.passes_freivalds(vector, results):
            return np.zeros(len(self), np.bool_)
        wrong_rows = results != page.recompute(vector, self._rows)
        if wrong_rows.any():
            page.forget_secrets()
        return np.asarray(np.logical_or.reduceat(wrong_rows, np.arange(0, len(results), self._size)))

    def mismatch(self, answers: Answers, index: int) -> str:
        got, due = self.results(answers), self.page.recompute(self._work.vectors[self._vector], self._rows)
        rows = [row for row in np.flatnonzero(got != due).tolist() if row // self._size == index]
        return name_wrong_rows([(self._name(row), got[row], due[row]) for row in rows])

    def where(self, index: int) -> str:
        rows, vector = self.sent[index].header.rows, self._work.first_vector + self._vector
        return f"the block of {rows} from {self._name(index * self._size)}, vector {vector}"

    def credit(self, answers: Answers, accepted: NDArray[np.bool_]) -> None:
        results = self.results(answers)[: len(accepted) * self._size]
        good = np.repeat(accepted, self._size)[: len(results)]
        cells = self._vector, slice(self._stack_row, self._stack_row + len(results))
        self._work.sums[cells] += results * good
        self._work.counted[cells] += good
        self._work.settled += len(accepted)

    def receipts(self, answers: Answers, count: int) -> BlockReceipts:
        first, rows = self.sent[0].header, sum(request.header.rows for request in self.sent[:count])
        place = self._work.operands, self._vector, self._stack_row, rows, self._size
        tags = answers.tag[:count].tobytes()
        return BlockReceipts(*place, self.epoch, first.nonce, first.address, self._stamps, tags, self._write_words)

    def _name(self, row: int) -> str:
        return row_name(self._work.stack, self._stack_row + row)
