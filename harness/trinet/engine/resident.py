"""Products on weights that stay on the node: protocol version 2."""

from collections.abc import Generator, Iterator

from trinet.engine.blocks import SURVEY_WORDS, Blocks, Loads, Survey
from trinet.engine.freivalds import SOUNDNESS_BITS
from trinet.engine.node import NodeEngine
from trinet.engine.pages import Memory, Page, PageKey, row_words, vector_writes
from trinet.engine.work import Stack, Work, height
from trinet.errors import InputError
from trinet.link.burst import Burst
from trinet.link.bursts_v2 import BurstV2, Requester
from trinet.link.session import Session
from trinet.trits import Trits
from trinet.wire import v2
from trinet.wire.common import Op

LOAD_WORDS = v2.MAX_DATA // v2.WORD_BYTES
LOADS_A_BURST = 16
MIN_BLOCK_ROWS = 32


class ResidentEngine(NodeEngine):
    protocol = "resident"
    check = f"every result recomputed or checked by Freivalds, false-accept chance at most 2^-{SOUNDNESS_BITS} a run"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._requester: Requester | None = None
        self._info: v2.Info | None = None
        # A block of two-byte results fills 3/8 of the window. The rest keeps the line busy for one USB round trip.
        rows = (session.policy.limits.answer_bytes * 3 // 8 - v2.ANSWER_OVERHEAD) // 2
        self._block_rows = min(max(rows, MIN_BLOCK_ROWS), v2.MAX_ROWS)

    def count_jobs(self, stack: Stack, vectors: int, digits: int) -> int:
        return vectors * sum(self._blocks(page) for page in self._pages(stack))

    def _jobs_a_row(self, work: Work) -> int:
        return 1

    def _capabilities(self) -> v2.Info:
        info, name = self.session.identity.info, self.session.link.name
        if info is None:
            raise InputError(f"the node on {name} speaks only protocol version 1; use --protocol dot6 or mac32")
        if info[:4] != (v2.VERSION, v2.WORD_TRITS, v2.DIGITS, v2.MAX_WIDTH) or info.max_data < v2.MAX_DATA:
            raise InputError(f"the node on {name} speaks a protocol version {info.version} that this host does not")
        return info

    def _resume(self) -> None:
        info = self._capabilities()
        if info is self._info:
            return
        old = self._requester
        # After a reset, or another host's requests, nothing in the node's memory is known.
        if old is None or info.epoch != old.epoch or info.last_nonce > old.last_nonce:
            self._memory = Memory(info.weight_words)
        for page in self._memory.pages.values():
            page.loading = False
            page.forget_secrets()
        assert self.session.identity.signer
        self._info, self._requester = info, Requester(self.session.identity.signer, info)

    def _pages(self, stack: Stack) -> list[PageKey]:
        info, words = self._capabilities(), row_words(stack)
        if words > (limit := min(info.vector_words, info.weight_words)):
            raise InputError(f"{stack[0].name} is wider than the node's {limit * v2.WORD_TRITS:,} columns")
        rows, total = info.weight_words // words, height(stack)
        return [(stack, start, min(start + rows, total)) for start in range(0, total, rows)]

    def _blocks(self, key: PageKey) -> int:
        return -(-(key[2] - key[1]) // self._block_rows)

    def _plan(self, work: Work) -> Iterator[Burst | None]:
        """Jobs go by page, vector and block, so that one load serves the whole batch."""
        assert self._requester
        skipped = work.settled
        for key in self._pages(work.stack):
            jobs = self._blocks(key) * len(work.vectors)
            if skipped < jobs:
                page = yield from self._load(self._requester, key)
                first_vector, block = divmod(skipped, self._blocks(key))
                page.uses += len(work.vectors) - first_vector
                for vector in range(first_vector, len(work.vectors)):
                    stamps = self._requester.stamps
                    yield _send_vector(self._requester, work.digits[vector])
                    yield Blocks(
                        self._requester, work, vector, page, key[1], block * self._block_rows, self._block_rows, stamps
                    )
                    block = 0
            skipped = max(0, skipped - jobs)

    def _load(self, requester: Requester, key: PageKey) -> Generator[Burst | None, None, Page]:
        page = self._memory.pages.get(key)
        if page is None:
            if not self._memory.has_room(key):
                # A retry may need the old page until all of its answers are in.
                yield None
            page = self._memory.place(key, LOAD_WORDS, SURVEY_WORDS)
        if page.unsurveyed:
            yield Survey(requester, page)
            yield None
        if not page.loading:
            page.loading, offsets = True, sorted(page.unloaded)
            for first in range(0, len(offsets), LOADS_A_BURST):
                yield Loads(requester, page, offsets[first : first + LOADS_A_BURST], LOAD_WORDS)
        return page

    def _probe(self) -> Burst:
        assert self._requester
        return BurstV2(self._requester.epoch, [self._requester.request(Op.VECTOR)])


def _send_vector(requester: Requester, digits: Trits) -> Burst:
    return BurstV2(requester.epoch, (requester.request(Op.VECTOR, *write) for write in vector_writes(digits)))
