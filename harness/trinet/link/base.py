"""The seam between the host and whatever carries its bytes."""

import time
from abc import ABC, abstractmethod
from typing import NamedTuple

from trinet.core.errors import InputError, LinkError
from trinet.link.usb_bridge import RECEIVE_BUFFER
from trinet.wire.v1 import ANSWER_SIZE

DEFAULT_WINDOW = 24
MAX_WINDOW = (RECEIVE_BUFFER - 1) // ANSWER_SIZE
MAX_WINDOW_RTSCTS = 128
WRITE_BUFFER = 3584
"""What the operating system buffers for a serial port without blocking a write."""
POLL_SECONDS = 0.05
"""The longest that a link waits without seeing whether it was cancelled."""


class LinkLostError(LinkError):
    """The port itself failed. Whatever was being written may have arrived whole, in part or not at all."""


class Limits(NamedTuple):
    """The most that may be in flight."""

    answer_bytes: int
    request_bytes: int
    requests: int


class Link(ABC):
    name: str
    answerer: str
    """What is at the far end, in words for a verdict line."""
    datagrams = False
    """Whether requests travel one by one, on a network that loses some as a matter of course."""
    baud: int | None = None
    """Of a serial line."""
    cancelled = False
    """Set by another thread, to end a wait as Ctrl-C would end one in the main thread."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def read(self, wanted: int, timeout: float) -> bytes:
        """What has arrived, perhaps more or less than `wanted`. Empty only after `timeout` seconds of silence."""

    def limits(self, window: int, rtscts: bool) -> Limits:
        """On a serial line, the window is so many MAC32 answers' worth of bytes."""
        if window > MAX_WINDOW and not rtscts:
            raise InputError(
                f"a window of {window} keeps {window * ANSWER_SIZE} answer bytes in flight, but the USB bridge holds "
                f"{RECEIVE_BUFFER} and drops the rest; use at most {MAX_WINDOW}, or an adapter with --rtscts"
            )
        if window > MAX_WINDOW_RTSCTS:
            raise InputError(f"the window is at most {MAX_WINDOW_RTSCTS}, even with --rtscts")
        return Limits(window * ANSWER_SIZE, WRITE_BUFFER, window)

    def leftovers(self) -> bytes:
        """Answers that came behind a missing one, and so were never read."""
        return b""

    def reopen(self) -> None:  # noqa: B027
        """Try to get the port back after a `LinkLostError`, or after it has fallen silent."""

    def close(self) -> None:  # noqa: B027
        """Release the port."""

    def now(self) -> float:
        """Seconds on the link's own clock."""
        return time.perf_counter()

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise KeyboardInterrupt


class LocalLink(Link):
    """A node that runs only while it is asked to. It knows when it has gone quiet, so it needs no timeout."""

    network: Link | None = None
    """The same node's Ethernet port, if it has one."""

    @abstractmethod
    def advance(self) -> bytes:
        """Run for a moment, and give what the node sent."""

    @property
    @abstractmethod
    def idle(self) -> bool:
        """Whether nothing more will come until something is written."""

    def read(self, wanted: int, timeout: float) -> bytes:
        while not self.idle:
            self.raise_if_cancelled()
            if data := self.advance():
                return data
        return b""
