"""The seam between the host and whatever carries its bytes."""

import time
from abc import ABC, abstractmethod

from trinet.errors import LinkError


class LinkLostError(LinkError):
    """The port itself failed. Whatever was being written may have arrived whole, in part or not at all."""


class Link(ABC):
    name: str
    answerer: str
    """What is at the far end, in words for a verdict line."""
    datagrams = False
    """Whether requests travel one by one, on a network that loses some as a matter of course."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def read(self, wanted: int, timeout: float) -> bytes:
        """What has arrived, perhaps more or less than `wanted`. Empty only after `timeout` seconds of silence."""

    def leftovers(self) -> bytes:
        """Answers that came behind a missing one, and so were never read."""
        return b""

    def reopen(self) -> None:  # noqa: B027
        """Try to get the port back after a `LinkLostError`."""

    def close(self) -> None:  # noqa: B027
        """Release the port."""

    def now(self) -> float:
        """Seconds on the link's own clock."""
        return time.perf_counter()


class LocalLink(Link):
    """A node that runs only while it is asked to. It knows when it has gone quiet, so it needs no timeout."""

    @abstractmethod
    def advance(self) -> bytes:
        """Run for a moment, and give what the node sent."""

    @property
    @abstractmethod
    def idle(self) -> bool:
        """Whether nothing more will come until something is written."""

    def read(self, wanted: int, timeout: float) -> bytes:
        while not self.idle:
            if data := self.advance():
                return data
        return b""
