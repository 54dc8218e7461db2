"""Products on weights that stay on the node: protocol version 2."""

from collections.abc import Generator, Iterator

import numpy as np

from trinet.core.errors import InputError
from trinet.core.tally import HOLE, Failure
from trinet.core.trits import Trits
from trinet.engine.blocks import DigestCheck, Loads, RowBlocks
from trinet.engine.freivalds import SOUNDNESS_BITS
from trinet.engine.node import NodeEngine
from trinet.engine.pages import USES_IN_A_TEXT, Memory, Page, PageSpan, row_words, vector_writes
from trinet.engine.work import Stack, Work, height
from trinet.session.conditions import Judgement
from trinet.session.groups import BARRIER, RequestGroup
from trinet.session.session import Session
from trinet.session.v2_groups import Requester, V2Group
from trinet.wire import v2
from trinet.wire.common import Op

DIGEST_WORDS = 4096
LOADS_A_GROUP = 16
MIN_BLOCK_ROWS = 32
MOST_TAKEOVERS = 3
"""Times that another host may use the node between two of our results. Two hosts could otherwise load for ever."""


class ResidentEngine(NodeEngine):
    protocol = "resident"
    check = f"every result recomputed or checked by Freivalds, false-accept chance at most 2^-{SOUNDNESS_BITS} a run"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        _require_usable(session.identity.info, session.link.name)
        self._requester: Requester | None = None
        self._takeovers = 0
        # A block of two-byte results fills 3/8 of the window. The rest keeps the line busy for one USB round trip.
        rows = (session.limits.answer_bytes * 3 // 8 - v2.ANSWER_OVERHEAD) // 2
        self._block_rows = min(max(rows, MIN_BLOCK_ROWS), v2.MAX_ROWS)

    def count_jobs(self, stack: Stack, vectors: int, digits: int) -> int:
        return vectors * sum(self._blocks(page) for page in self._pages(stack))

    def _jobs_a_row(self, work: Work) -> int:
        return 1

    def _capabilities(self) -> v2.Info:
        assert self.session.identity.info
        return self.session.identity.info

    def _resume(self) -> None:
        info, old = self._capabilities(), self._requester
        if old and old.info is info:
            return
        if old is None or not old.explains(info):
            self._memory = Memory(info.weight_words)
            self._takeovers += old is not None and old.epoch == info.epoch
        for page in self._memory.pages.values():
            page.loading = False
            page.forget_secrets()
        assert self.session.identity.signer
        self._requester = Requester(self.session.identity.signer, info)
        if self._takeovers > MOST_TAKEOVERS:
            self._takeovers = 0
            self.session.state.give_up(Failure(HOLE, "the weights", "another host keeps using this node"))

    def _accepted(self, judgement: Judgement) -> None:
        assert self._requester
        if (accepted := np.flatnonzero(judgement.flaws == 0)).size:
            self._requester.confirm(int(judgement.group.nonces[accepted[-1]]))
            if judgement.group.is_work and not judgement.flaws[0]:
                self._takeovers = 0

    def _forget_state(self) -> None:
        self._requester = None
        super()._forget_state()

    def _pages(self, stack: Stack) -> list[PageSpan]:
        info, words = self._capabilities(), row_words(stack)
        if words > (limit := min(info.vector_words, info.weight_words)):
            raise InputError(f"{stack[0].name} is wider than the node's {limit * v2.WORD_TRITS:,} columns")
        rows, total = info.weight_words // words, height(stack)
        return [PageSpan(stack, start, min(start + rows, total)) for start in range(0, total, rows)]

    def _blocks(self, span: PageSpan) -> int:
        return -(-(span.stop - span.start) // self._block_rows)

    def _plan(self, work: Work) -> Iterator[RequestGroup | None]:
        """Jobs go by page, vector and block, so that one load serves the whole batch."""
        assert self._requester
        skipped = work.settled
        for span in self._pages(work.stack):
            jobs = self._blocks(span) * len(work.vectors)
            if skipped < jobs:
                page = yield from self._load(self._requester, span)
                first_vector, block = divmod(skipped, self._blocks(span))
                page.uses += (len(work.vectors) - first_vector) * (USES_IN_A_TEXT if work.skips_zeros else 1)
                for vector in range(first_vector, len(work.vectors)):
                    stamps = self._requester.stamps
                    yield _send_vector(self._requester, work.digits[vector])
                    rows = block * self._block_rows, self._block_rows
                    yield RowBlocks(self._requester, work, vector, page, span.start, *rows, stamps)
                    block = 0
            skipped = max(0, skipped - jobs)

    def _load(self, requester: Requester, span: PageSpan) -> Generator[RequestGroup | None, None, Page]:
        load_words = requester.max_data // v2.WORD_BYTES
        # A right digest spares the LOADs that start within it, so each must also end within it.
        digest_words = DIGEST_WORDS // load_words * load_words
        page = self._memory.pages.get(span.key)
        if page is None:
            self._memory.release_unused()
            if not self._memory.has_room(span):
                # A retry may need the old page until all of its answers are in.
                yield BARRIER
            page = self._memory.place(span, load_words, digest_words)
        if page.unchecked:
            yield DigestCheck(requester, page, digest_words)
            yield BARRIER
        if not page.loading:
            page.loading, offsets = True, sorted(page.unloaded)
            for first in range(0, len(offsets), LOADS_A_GROUP):
                yield Loads(requester, page, offsets[first : first + LOADS_A_GROUP], load_words)
        return page

    def _idle_request(self) -> RequestGroup:
        assert self._requester
        return V2Group(self._requester.epoch, [self._requester.request(Op.VECTOR)])


def _send_vector(requester: Requester, digits: Trits) -> RequestGroup:
    writes = vector_writes(digits, requester.max_data // v2.VECTOR_WORD_BYTES)
    return V2Group(requester.epoch, (requester.request(Op.VECTOR, *write) for write in writes))


def _require_usable(info: v2.Info | None, port: str) -> None:
    if info is None:
        raise InputError(
            f"the node on {port} speaks only protocol version 1; use --protocol mac32, or dot6 if it has that"
        )
    if problem := info.unusable():
        raise InputError(f"the node on {port} {problem}")
