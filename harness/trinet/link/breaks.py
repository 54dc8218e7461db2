"""Works out what went wrong when answers stop making sense."""

from collections.abc import Iterator

import numpy as np

from trinet.errors import CheckError, LinkError, TrinetError
from trinet.link.conditions import CONDITIONS, Flaw, Judgement, Signer, judge
from trinet.link.window import CONTEXT_BYTES, Window
from trinet.tally import Failure
from trinet.wire import v1

HOLE = "hole"
V1_SIZES = (v1.ANSWER_SIZE, v1.REQUEST_SIZE)


class Break(Exception):
    """Answers can no longer be matched to requests. A retry may get past it, unless it is `final`."""

    def __init__(self, failure: Failure, *, port_lost: bool = False, final: bool = False) -> None:
        super().__init__(failure)
        self.failure, self.port_lost, self.final = failure, port_lost, final

    def error(self) -> TrinetError:
        if self.failure.reason in CONDITIONS:
            return CheckError(f"{self.failure.where}: {self.failure.detail}")
        return LinkError(f"the link broke at {self.failure.where}: {self.failure.detail}")


def failure_of(judgement: Judgement, index: int) -> Failure:
    return Failure(judgement.reason(index), judgement.burst.where(index), judgement.explain(index))


def in_step(window: Window) -> bool:
    """Whether a drained window's last answer is where it should be, so that no byte was lost or added."""
    burst, index, start = window.last_asked()
    return window.owed <= 0 and window.received.startswith(burst.echo(index), start + burst.nonce_offset)


def diagnose(window: Window, judgement: Judgement, index: int) -> Break:
    """The break that a drained window shows, whose first damaged answer is `index`."""
    burst, flaws = judgement.burst, Flaw(int(judgement.flaws[index]))
    whole_frame = not flaws & (Flaw.FRAME | Flaw.NODE_ID) and bool(flaws & Flaw.NONCE)
    if window.owed <= 0 and not flaws & Flaw.FRAME and (whole_frame or in_step(window)):
        return Break(failure_of(judgement, index))
    start = burst.span(index).start
    before = (window.before + window.received[:start])[-CONTEXT_BYTES:]
    after = window.received[start : start + 2 * CONTEXT_BYTES]
    # A repeated answer need not be as long as the one whose place it takes.
    if any(len(after) >= v1.ANSWER_SIZE and before[-size:].startswith(after[: v1.ANSWER_SIZE]) for size in V1_SIZES):
        return Break(Failure("nonce", burst.where(index), "the answer before this one came a second time"))
    if window.lost:
        cause = str(window.lost)
    elif window.owed > 0:
        cause = f"{window.owed:,} answer bytes never came"
    else:
        cause = "bytes came that are no part of any answer"
    detail = (
        f"{cause}; at offset {window.offset + start:,} the stream reads {before.hex()} | {after.hex() or 'nothing'}"
    )
    return Break(Failure(HOLE, burst.where(index), detail), port_lost=window.lost is not None)


def signed_wrong_after(window: Window, leftovers: bytes, first: int, signer: Signer) -> Iterator[Failure]:
    """Find wrong answers that were validly signed behind a break, so that a retry cannot make them go away."""
    received, cursor = bytes(window.received) + leftovers, window.bursts[0].span(first).start
    for burst in window.bursts:
        realigned = bytearray(burst.answer_ends[-1])
        for index in range(first, len(burst)):
            found = received.find(burst.echo(index), cursor)
            if found >= burst.nonce_offset:
                span, start = burst.span(index), found - burst.nonce_offset
                size = span.stop - span.start
                realigned[span] = received[start : start + size].ljust(size, b"\0")
        first = 0
        judgement = judge(burst, bytes(realigned), signer)
        yield from (failure_of(judgement, index) for index in np.flatnonzero(judgement.signed_wrong).tolist())
