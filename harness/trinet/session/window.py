"""Keeps the line busy without letting more answer bytes pile up than the bridge can hold."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from trinet.core.errors import InputError
from trinet.core.task import Tally
from trinet.link.base import Link, LinkLostError
from trinet.link.usb_bridge import RECEIVE_BUFFER
from trinet.session.groups import RequestGroup
from trinet.wire import v1, v2

CONTEXT_BYTES = 24
NONCE_END = 12
"""Every answer has its nonce within this many bytes."""
DEFAULT_WINDOW = 24
MAX_WINDOW = (RECEIVE_BUFFER - 1) // v1.ANSWER_SIZE
MAX_WINDOW_RTSCTS = 128
REQUEST_BYTES = 3584
"""What the operating system buffers without blocking a write."""


class Limits(NamedTuple):
    """The most that may be in flight."""

    answer_bytes: int
    request_bytes: int
    requests: int


def window_limits(window: int, rtscts: bool = False, datagrams: bool = False) -> Limits:
    """On a serial line the window is so many MAC32 answers' worth of bytes. On a network it counts datagrams."""
    if window < 1:
        raise InputError("the window must be at least 1")
    if window > MAX_WINDOW and not rtscts:
        raise InputError(
            f"a window of {window} keeps {window * v1.ANSWER_SIZE} answer bytes in flight, but the USB bridge holds "
            f"{RECEIVE_BUFFER} and drops the rest; use at most {MAX_WINDOW}, or an adapter with --rtscts"
        )
    if window > MAX_WINDOW_RTSCTS:
        raise InputError(f"the window is at most {MAX_WINDOW_RTSCTS}, even with --rtscts")
    if datagrams:
        window = min(window, MAX_WINDOW)
        return Limits(window * v2.MAX_DATA, REQUEST_BYTES, window)
    return Limits(window * v1.ANSWER_SIZE, REQUEST_BYTES, window)


class Window:
    """One unbroken stretch of requests and answers. After a break, a new window takes over."""

    def __init__(self, link: Link, tally: Tally, limits: Limits, timeout: float) -> None:
        self._link, self._tally, self._timeout = link, tally, timeout
        self._answer_limit, self._request_limit, self._count_limit = limits
        self.groups: deque[RequestGroup] = deque()
        self.received = bytearray()
        """Answer bytes, from the start of `groups[0]`."""
        self.before = b""
        """The last few bytes ahead of `received`."""
        self.offset = tally.bytes_received
        """Where `received` starts in all that the port has delivered."""
        self.lost: LinkLostError | None = None
        self._silent = False
        self._unsent = bytearray()
        # Running totals after each request of `groups`; element 0 is the total before them.
        self._request_ends, self._answer_ends = [0], [0]
        self._sent = 0
        self.settled = 0
        """The answers of `groups[0]` that the session has credited or rejected."""
        self._next_look, self._misplaced = link.now() + timeout, 0

    @property
    def owed(self) -> int:
        """Answer bytes that were asked for and have not come."""
        return self._answer_ends[self._sent] - self._arrived

    @property
    def _arrived(self) -> int:
        return self._answer_ends[0] + len(self.received)

    def exchange(self, plan: Iterable[RequestGroup | None]) -> Iterator[RequestGroup]:
        """Yield each group once `received` holds its answers, or once no more will come.

        `None` in the plan waits until all earlier groups have been handled.
        """
        for group in plan:
            if group is None:
                yield from self._run(to_the_end=True)
            else:
                self._add(group)
                yield from self._run(to_the_end=False)
        yield from self._run(to_the_end=True)

    def drain(self) -> None:
        """Send nothing more, and wait for what is owed."""
        while self.owed > 0 and not self._silent:
            self._receive(self.owed)

    def in_step(self) -> bool:
        """Whether a drained window's last answer is where it should be, so that no byte was lost or added."""
        return self.owed <= 0 and self._echoes(self._sent - 1)

    def _echoes(self, request: int) -> bool:
        """Whether a request's nonce is in its place in `received`."""
        index, start = request, self._answer_ends[request] - self._answer_ends[0]
        for group in self.groups:
            if index < len(group):
                break
            index -= len(group)
        return self.received.startswith(group.echo(index), start + group.nonce_offset)

    def _is_chatter(self) -> bool:
        """Bytes that keep coming and answer nothing would otherwise put off the timeout for ever."""
        if (now := self._link.now()) >= self._next_look:
            latest = min(bisect_right(self._answer_ends, self._arrived - NONCE_END), self._sent) - 1
            self._misplaced = self._misplaced + 1 if latest >= 0 and not self._echoes(latest) else 0
            self._next_look = now + self._timeout
        # One look may fall on an answer that is only damaged.
        return self._misplaced > 1

    def _add(self, group: RequestGroup) -> None:
        self.groups.append(group)
        self._unsent += group.requests
        self._request_ends += _shifted(group.request_ends, self._request_ends[-1])
        self._answer_ends += _shifted(group.answer_ends, self._answer_ends[-1])

    def _run(self, to_the_end: bool) -> Iterator[RequestGroup]:
        while self.groups:
            wanted = self._send()
            group = self.groups[0]
            due = group.answer_ends[-1] - len(self.received)
            if self._silent or (due <= 0 and self._sent >= len(group)):
                yield group
                self._forget(group)
            elif self._unsent or to_the_end:
                self._receive(max(1, min(wanted, due)))
            else:
                return

    def _send(self) -> int:
        """Send what fits, and say how many more answer bytes would let another request go."""
        requests, answers, arrived = self._request_ends, self._answer_ends, self._arrived
        answered = min(bisect_right(answers, arrived) - 1, self._sent)
        fits = min(
            bisect_right(answers, arrived + self._answer_limit),
            bisect_right(requests, requests[answered] + self._request_limit),
            answered + self._count_limit + 1,
        )
        # One request may always be in flight, whatever its size.
        count = min(max(fits - 1, answered + 1), len(answers) - 1)
        if count > self._sent and not self._silent:
            size = requests[count] - requests[self._sent]
            data = bytes(self._unsent[:size])
            del self._unsent[:size]
            self._sent = count
            self._tally.bytes_sent += size
            try:
                self._link.write(data)
            except LinkLostError as error:
                self.lost, self._silent = error, True
        if self._sent + 1 == len(answers):
            return self.owed
        return min(answers[self._sent + 1] - self._answer_limit, answers[answered + 1]) - arrived

    def _receive(self, wanted: int) -> None:
        self._link.raise_if_cancelled()
        try:
            data = self._link.read(wanted, self._timeout)
        except LinkLostError as error:
            self.lost, data = error, b""
        self.received += data
        self._silent = not data or self._is_chatter()
        self._tally.bytes_received += len(data)

    def _forget(self, group: RequestGroup) -> None:
        size, count = group.answer_ends[-1], len(group)
        self.before = bytes(self.received[max(0, size - CONTEXT_BYTES) : size])
        self.offset += size
        del self.received[:size], self._request_ends[:count], self._answer_ends[:count]
        self._sent, self.settled = self._sent - count, 0
        self.groups.popleft()


def _shifted(ends: Sequence[int], by: int) -> Sequence[int]:
    # Version 1's thousands of equal frames come as a range, which moves at no cost for each.
    return range(ends.start + by, ends.stop + by, ends.step) if isinstance(ends, range) else [end + by for end in ends]
