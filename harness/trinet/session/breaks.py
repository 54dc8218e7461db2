"""What went wrong when answers stop making sense, and how often a session may start again."""

import re
from collections.abc import Iterator

import numpy as np

from trinet.core.errors import CheckError, LinkError, TrinetError
from trinet.core.tally import HOLE, Failure
from trinet.core.text import quoted
from trinet.session.conditions import Flaw, Judgement, Signer, judge
from trinet.session.window import CONTEXT_BYTES, Window
from trinet.wire import v1

GREETING = "the greeting"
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
    return Failure(judgement.reason(index), judgement.group.where(index), judgement.explain(index))


def diagnose(window: Window, judgement: Judgement, index: int) -> Break:
    """The break that a drained window shows, whose first damaged answer is `index`."""
    group, flaws = judgement.group, Flaw(int(judgement.flaws[index]))
    whole_frame = not flaws & (Flaw.FRAME | Flaw.NODE_ID) and bool(flaws & Flaw.NONCE)
    if window.owed <= 0 and not flaws & Flaw.FRAME and (whole_frame or window.in_step()):
        return Break(failure_of(judgement, index))
    start = group.span(index).start
    before = (window.before + window.received[:start])[-CONTEXT_BYTES:]
    after = window.received[start : start + 2 * CONTEXT_BYTES]
    # A repeated answer need not be as long as the one whose place it takes.
    if any(len(after) >= v1.ANSWER_SIZE and before[-size:].startswith(after[: v1.ANSWER_SIZE]) for size in V1_SIZES):
        return Break(Failure("nonce", group.where(index), "the answer before this one came a second time"))
    if window.lost:
        cause = str(window.lost)
    elif window.owed > 0:
        cause = f"{window.owed:,} answer bytes never came"
    else:
        cause = "bytes came that are no part of any answer"
    detail = (
        f"{cause}; at offset {window.offset + start:,} the stream reads {before.hex()} | {after.hex() or 'nothing'}"
    )
    return Break(Failure(HOLE, group.where(index), detail + as_text(after)), port_lost=window.lost is not None)


def as_text(stream: bytes | bytearray) -> str:
    """A console or a modem on the port gives itself away by what it prints."""
    found = re.search(rb"[ -~\t\r\n]{8,}", stream)
    return f" (as text, {quoted(found[0].decode())})" if found and 2 * len(found[0]) > len(stream) else ""


def signed_wrong_after(window: Window, leftovers: bytes, signer: Signer) -> Iterator[Failure]:
    """Find wrong answers that were validly signed behind a break, so that a retry cannot make them go away."""
    received, first = bytes(window.received) + leftovers, window.settled
    for group in window.groups:
        realigned = bytearray(group.answer_ends[-1])
        for index in range(first, len(group)):
            found = received.find(group.echo(index))
            if found >= group.nonce_offset:
                span, start = group.span(index), found - group.nonce_offset
                size = span.stop - span.start
                realigned[span] = received[start : start + size].ljust(size, b"\0")
        first = 0
        judgement = judge(group, bytes(realigned), signer)
        yield from (failure_of(judgement, index) for index in np.flatnonzero(judgement.signed_wrong).tolist())


class Retries:
    """`limit` attempts in a row may bring nothing, and a node may lose its key as often between two results."""

    def __init__(self, limit: int, lossy: bool) -> None:
        self.limit, self._lossy = limit, lossy
        self._attempts = self._resets = 0
        self._stuck_since: float | None = None

    @property
    def any_left(self) -> bool:
        return self._attempts < self.limit

    @property
    def in_use(self) -> bool:
        return self._attempts > 0

    def spend(self, broken: Break, now: float, timeout: float) -> bool:
        """Whether to try again after this break."""
        self._stuck_since = now if self._stuck_since is None else self._stuck_since
        # A network loses datagrams as a matter of course, so there only a whole timeout without progress is a break.
        if self._lossy and broken.failure.reason == HOLE and now - self._stuck_since < timeout:
            return True
        if not self.any_left:
            return False
        self._attempts, self._stuck_since = self._attempts + 1, None
        return True

    def spend_on_reset(self) -> bool:
        """A reset undoes a load, so loading must not earn this back, or a node that always resets would never end."""
        self._resets += 1
        return self._resets <= self.limit

    def earn_back(self, with_results: bool) -> None:
        self._attempts, self._stuck_since = 0, None
        if with_results:
            self._resets = 0
