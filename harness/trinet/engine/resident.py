"""Products on weights that stay on the node: protocol version 2."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from trinet.core.errors import InputError, LinkError, TrinetError
from trinet.core.tally import HOLE, Failure
from trinet.core.task import Task
from trinet.core.trits import Integers
from trinet.engine.blocks import DigestCheck, Loads, RowBlocks
from trinet.engine.freivalds import SOUNDNESS_BITS
from trinet.engine.node import NodeEngine
from trinet.engine.pages import USES_IN_A_TEXT, Memory, Page, PageSpan, Placeable, PlanePage, row_words, vector_writes
from trinet.engine.work import Stack, Work, height
from trinet.session.conditions import Judgement
from trinet.session.groups import BARRIER, RequestGroup
from trinet.session.session import Session
from trinet.session.v2_groups import Requester, V2Group
from trinet.wire import v2
from trinet.wire.common import Op

REQUESTS_A_GROUP = 16
MIN_BLOCK_BYTES = 64
MOST_TAKEOVERS = 3
"""Times that another host may use the node between two of our results. Two hosts could otherwise load for ever."""


def block_room(window_bytes: int) -> int:
    """A block's results fill 3/8 of the window. The rest keeps the line busy for one USB round trip."""
    return max(window_bytes * 3 // 8 - v2.ANSWER_OVERHEAD, MIN_BLOCK_BYTES)


class ResidentEngine(NodeEngine):
    protocol = "resident"
    check = f"every result recomputed or checked by Freivalds, false-accept chance at most 2^-{SOUNDNESS_BITS} a run"

    _digest_words = 4096

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._first_info = _require_usable(session.identity.info, session.link.name)
        self._requester: Requester | None = None
        self.capacity = self._first_info.weight_words
        self._memory = Memory(self.capacity)
        self._takeovers, self._examined = 0, False
        self._suspect: Page | None = None
        self._block_bytes = block_room(session.limits.answer_bytes)
        self._block_rows = min(self._block_bytes // 2, v2.MAX_ROWS)

    def count_jobs(self, stack: Stack, vectors: int, digits: int) -> int:
        return vectors * sum(self._blocks(page) for page in self._pages(stack))

    def _jobs_a_row(self, work: Work) -> int:
        return 1

    @property
    def info(self) -> v2.Info:
        """From the latest greeting."""
        assert self.session.identity.info
        return self.session.identity.info

    def _prepare(self) -> Iterable[RequestGroup | None]:
        info, old = self.info, self._requester
        if old and old.info is info:
            return ()
        if info[:4] != self._first_info[:4]:
            self.session.state.give_up(Failure(HOLE, "the greeting", "the node has been loaded with another design"))
        if old is None or not old.explains(info):
            self._memory = Memory(info.weight_words)
            self._takeovers += old is not None and old.epoch == info.epoch
        for page in self._memory.pages.values():
            page.loading = False
        assert self.session.identity.signer
        self._requester = Requester(self.session.identity.signer, info)
        if self._takeovers > MOST_TAKEOVERS:
            self._takeovers = 0
            self.session.state.give_up(Failure(HOLE, "the weights", "another host keeps using this node"))
        return ()

    def _accepted(self, judgement: Judgement) -> None:
        assert self._requester
        if (accepted := np.flatnonzero(judgement.flaws == 0)).size:
            self._requester.confirm(int(judgement.group.nonces[accepted[-1]]))
            if judgement.group.is_work and not judgement.flaws[0]:
                self._takeovers = 0
        if len(accepted) < len(judgement.flaws) and judgement.signed_wrong.any():
            self._suspect = self._suspect or getattr(judgement.group, "page", None)

    def _forget_state(self) -> None:
        self._requester = None
        super()._forget_state()

    def _pages(self, stack: Stack) -> list[PageSpan]:
        info, words = self.info, row_words(stack)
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
                assert isinstance(page, PlanePage)
                first_vector, block = divmod(skipped, self._blocks(span))
                page.uses += (len(work.vectors) - first_vector) * (USES_IN_A_TEXT if work.skips_zeros else 1)
                for vector in range(first_vector, len(work.vectors)):
                    stamps = self._requester.stamps
                    yield send_vectors(self._requester, work.vectors[vector : vector + 1], row_words(work.stack))
                    rows = block * self._block_rows, self._block_rows
                    yield RowBlocks(self._requester, work, vector, page, span.start, *rows, stamps)
                    block = 0
            skipped = max(0, skipped - jobs)

    def _load(self, requester: Requester, span: Placeable) -> Generator[RequestGroup | None, None, Page]:
        load_words, digest_words = self._step_words(requester)
        page = self._memory.pages.get(span.key)
        if page is None:
            self._memory.release_unused()
            if not self._memory.has_room(span):
                # A retry may need the old page until all of its answers are in.
                yield BARRIER
            page = self._memory.place(span, load_words, digest_words)

        def done(offsets: Sequence[int]) -> None:
            page.unloaded.difference_update(offsets)
            self.peer.weights_placed += sum(min(load_words, page.words - at) for at in offsets) * v2.WORD_TRITS

        def found(span: range, is_there: bool) -> None:
            page.unchecked.remove(span.start)
            done(span[::load_words] if is_there else ())

        if page.unchecked:
            for offsets in _batches(sorted(page.unchecked)):
                yield DigestCheck(requester, page, offsets, digest_words, found)
            yield BARRIER
        if not page.loading:
            page.loading = True
            for offsets in _batches(sorted(page.unloaded)):
                yield Loads(requester, page, offsets, load_words, done)
            # An emptied set keeps its table, which is 50 MB over a large model.
            page.unloaded = set(page.unloaded)
        return page

    def _step_words(self, requester: Requester) -> tuple[int, int]:
        """Of a LOAD and of a DIGEST. A right digest spares the LOADs that start within it, so each ends within it."""
        load_words = requester.max_data // v2.WORD_BYTES
        return load_words, self._digest_words // load_words * load_words

    def examine_memory(self) -> None:
        """Learn whether a wrong answer came from weights that have changed. The verdict stands either way."""
        if self._examined or not self.session.state.task.tally_of(self.peer).rejected["result"]:
            return
        self._examined, task, pages = True, self.session.state.task, self._memory.living_pages()
        if self._suspect and not any(page is self._suspect for page in pages):
            self.peer.memory = "other weights had replaced those of the wrong answer, so they could not be read back"
            return
        # A task of its own, so that nothing here is counted or logged with the work.
        self.session.serve(Task())
        self.session.greet_again()
        self.session.state.unfinished = None
        try:
            self.peer.memory = self._read_back([page for page in pages if page.loading or not page.unloaded])
        except TrinetError as error:
            self.peer.memory = f"its memory could not be read back: {error}"
        finally:
            self._forget_state()
            self.session.serve(task)

    def _read_back(self, pages: Sequence[Page]) -> str:
        held: dict[int, bool] = {}
        before = self._requester

        def plan() -> Iterator[RequestGroup]:
            nonlocal before
            assert before and self.session.identity.signer
            if not before.explains(info := self.info):
                raise LinkError("it has been reset or written to since")
            before = requester = Requester(self.session.identity.signer, info)
            _, words = self._step_words(requester)
            for page in pages:
                # A span counts only if all of its LOADs were acknowledged.
                left = set(range(0, page.words, words)) - {offset - offset % words for offset in page.unloaded}
                note = partial(_note_held, held, page.address)
                for offsets in _batches(sorted(offset for offset in left if page.address + offset not in held)):
                    yield DigestCheck(requester, page, offsets, words, note)

        for _ in self.session.exchange(plan):
            pass
        if changed := [address for address, is_there in held.items() if not is_there]:
            spans = f"{len(changed):,} of {len(held):,} spans differ, the first from word {changed[0]:,}"
            return f"its memory does not hold the weights that were loaded: {spans}"
        return f"its memory still holds the weights, by {len(held):,} digests" if held else "it held no weights"

    def _idle_request(self) -> RequestGroup:
        assert self._requester
        return V2Group(self._requester.epoch, [self._requester.request(Op.VECTOR)])


def send_vectors(requester: Requester, vectors: Integers, words: int) -> RequestGroup:
    writes = vector_writes(vectors, words, requester.max_data // v2.VECTOR_WORD_BYTES)
    return V2Group(requester.epoch, (requester.request(Op.VECTOR, *write) for write in writes))


def _batches(offsets: list[int]) -> Iterator[list[int]]:
    return (offsets[first : first + REQUESTS_A_GROUP] for first in range(0, len(offsets), REQUESTS_A_GROUP))


def _note_held(held: dict[int, bool], address: int, span: range, is_there: bool) -> None:
    held[address + span.start] = is_there


def _require_usable(info: v2.Info | None, port: str) -> v2.Info:
    if info is None:
        raise InputError(
            f"the node on {port} speaks only protocol version 1; use --protocol mac32, or dot6 if it has that"
        )
    if problem := info.unusable():
        raise InputError(f"the node on {port} {problem}")
    return info
