"""A sliding window of requests and their answers. It does no I/O: bytes are taken from it, and given to it."""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence

from trinet.link.base import Limits, LinkLostError
from trinet.session.groups import RequestGroup

CONTEXT_BYTES = 24
NONCE_END = 12
"""Every answer has its nonce within this many bytes."""


class Window:
    """One unbroken stretch of requests and answers. After a break, a new window takes over."""

    def __init__(self, limits: Limits, offset: int = 0) -> None:
        self._limits = limits
        self.groups: deque[RequestGroup] = deque()
        self.settled = 0
        """The answers of `groups[0]` that have been credited or rejected."""
        self.received = bytearray()
        """Answer bytes, from the start of `groups[0]`."""
        self.before = b""
        """The last few bytes ahead of `received`."""
        self.offset = offset
        """Where `received` starts in all that the port has delivered."""
        self.ended = False
        """Whether nothing more will come."""
        self.lost: LinkLostError | None = None
        self.unsent = bytearray()
        # Running totals after each request of `groups`; element 0 is the total before them.
        self._request_ends, self._answer_ends = [0], [0]
        self._sent = 0

    @property
    def owed(self) -> int:
        """Answer bytes that were asked for and have not come."""
        return self._answer_ends[self._sent] - self._arrived

    @property
    def first_is_answered(self) -> bool:
        group = self.groups[0]
        return self.ended or (len(self.received) >= group.answer_ends[-1] and self._sent >= len(group))

    @property
    def wanted(self) -> int:
        """How many more answer bytes would complete the first group, or let another request go."""
        answers, wanted = self._answer_ends, self.owed
        if self._sent + 1 < len(answers):
            wanted = (
                min(answers[self._sent + 1] - self._limits.answer_bytes, answers[self._answered + 1]) - self._arrived
            )
        return max(1, min(wanted, self.groups[0].answer_ends[-1] - len(self.received)))

    def add(self, group: RequestGroup) -> None:
        self.groups.append(group)
        self.unsent += group.requests
        self._request_ends += _shifted(group.request_ends, self._request_ends[-1])
        self._answer_ends += _shifted(group.answer_ends, self._answer_ends[-1])

    def take_requests(self) -> bytes:
        """Those that the limits now allow. From here on they count as sent."""
        requests, answers, answered, limits = self._request_ends, self._answer_ends, self._answered, self._limits
        fits = min(
            bisect_right(answers, self._arrived + limits.answer_bytes),
            bisect_right(requests, requests[answered] + limits.request_bytes),
            answered + limits.requests + 1,
        )
        # One request may always be in flight, whatever its size.
        count = min(max(fits - 1, answered + 1), len(answers) - 1)
        if count <= self._sent or self.ended:
            return b""
        data = bytes(self.unsent[: requests[count] - requests[self._sent]])
        del self.unsent[: len(data)]
        self._sent = count
        return data

    def drop_first(self) -> None:
        group = self.groups.popleft()
        size, count = group.answer_ends[-1], len(group)
        self.before = bytes(self.received[max(0, size - CONTEXT_BYTES) : size])
        self.offset += size
        del self.received[:size], self._request_ends[:count], self._answer_ends[:count]
        self._sent, self.settled = self._sent - count, 0

    def in_step(self) -> bool:
        """Whether a drained window's last answer is where it should be, so that no byte was lost or added."""
        return self.owed <= 0 and self._echoes(self._sent - 1)

    def latest_is_misplaced(self) -> bool:
        """Whether the latest answer to have come as far as its nonce lacks that nonce."""
        latest = min(bisect_right(self._answer_ends, self._arrived - NONCE_END), self._sent) - 1
        return latest >= 0 and not self._echoes(latest)

    def _echoes(self, request: int) -> bool:
        index, start = request, self._answer_ends[request] - self._answer_ends[0]
        for group in self.groups:
            if index < len(group):
                break
            index -= len(group)
        return self.received.startswith(group.echo(index), start + group.nonce_offset)

    @property
    def _arrived(self) -> int:
        return self._answer_ends[0] + len(self.received)

    @property
    def _answered(self) -> int:
        return min(bisect_right(self._answer_ends, self._arrived) - 1, self._sent)


def _shifted(ends: Sequence[int], by: int) -> Sequence[int]:
    # Version 1's thousands of equal frames come as a range, which moves at no cost for each.
    return range(ends.start + by, ends.stop + by, ends.step) if isinstance(ends, range) else [end + by for end in ends]
