"""Works out what went wrong when answers stop making sense."""

import re
from collections.abc import Iterator

import numpy as np

from trinet.errors import CheckError, LinkError, TrinetError
from trinet.link.conditions import Flaw, Judgement, Signer, judge
from trinet.link.window import CONTEXT_BYTES, Window
from trinet.printable import quoted
from trinet.tally import HOLE, Failure
from trinet.wire import v1

V1_SIZES = (v1.ANSWER_SIZE, v1.REQUEST_SIZE)


class Break(Exception):
    """Answers can no longer be matched to requests. A retry may get past it, unless it is `final`."""

    def __init__(self, failure: Failure, *, port_lost: bool = False, final: bool = False) -> None:
        super().__init__(failure)
        self.failure, self.port_lost, self.final = failure, port_lost, final

    def error(self) -> TrinetError:
        if self.failure.reason != HOLE:
            return CheckError(f"{self.failure.where}: {self.failure.detail}")
        return LinkError(f"the link broke at {self.failure.where}: {self.failure.detail}")


def failure_of(judgement: Judgement, index: int) -> Failure:
    return Failure(judgement.reason(index), judgement.burst.where(index), judgement.explain(index))


def diagnose(window: Window, judgement: Judgement, index: int) -> Break:
    """The break that a drained window shows, whose first damaged answer is `index`."""
    burst, flaws = judgement.burst, Flaw(int(judgement.flaws[index]))
    whole_frame = not flaws & (Flaw.FRAME | Flaw.NODE_ID) and bool(flaws & Flaw.NONCE)
    if window.owed <= 0 and not flaws & Flaw.FRAME and (whole_frame or window.in_step()):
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
    return Break(Failure(HOLE, burst.where(index), detail + as_text(after)), port_lost=window.lost is not None)


def as_text(stream: bytes | bytearray) -> str:
    """A console or a modem on the port gives itself away by what it prints."""
    found = re.search(rb"[ -~\t\r\n]{8,}", stream)
    return f" (as text, {quoted(found[0].decode())})" if found and 2 * len(found[0]) > len(stream) else ""


def signed_wrong_after(window: Window, leftovers: bytes, signer: Signer) -> Iterator[Failure]:
    """Find wrong answers that were validly signed behind a break, so that a retry cannot make them go away."""
    received, first = bytes(window.received) + leftovers, window.settled
    for burst in window.bursts:
        realigned = bytearray(burst.answer_ends[-1])
        for index in range(first, len(burst)):
            found = received.find(burst.echo(index))
            if found >= burst.nonce_offset:
                span, start = burst.span(index), found - burst.nonce_offset
                size = span.stop - span.start
                realigned[span] = received[start : start + size].ljust(size, b"\0")
        first = 0
        judgement = judge(burst, bytes(realigned), signer)
        yield from (failure_of(judgement, index) for index in np.flatnonzero(judgement.signed_wrong).tolist())
