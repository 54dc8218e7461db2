"""A session's I/O: it moves a window's bytes over a link, counts them, and puts a deadline on every wait."""

from collections.abc import Iterable, Iterator

from trinet.core.tally import Tally
from trinet.link.base import Link, LinkLostError
from trinet.session.groups import BARRIER, RequestGroup
from trinet.session.window import Window

DEFAULT_TIMEOUT = 3.0


class Channel:
    def __init__(self, link: Link, timeout: float | None = None) -> None:
        self.link, self.timeout, self.tally = link, timeout or DEFAULT_TIMEOUT, Tally()
        self.position = 0
        """All the bytes that the port has delivered."""
        self._next_look, self._misplaced = 0.0, 0

    def write(self, data: bytes) -> None:
        self.tally.bytes_sent += len(data)
        self.link.write(data)

    def read(self, wanted: int) -> bytes:
        self.link.raise_if_cancelled()
        data = self.link.read(wanted, self.timeout)
        self.tally.bytes_received += len(data)
        self.position += len(data)
        return data

    def exchange(self, window: Window, plan: Iterable[RequestGroup | None]) -> Iterator[RequestGroup]:
        """Yield each group once the window holds its answers, or once no more will come."""
        self._next_look, self._misplaced = self.link.now() + self.timeout, 0
        for group in plan:
            if group is not BARRIER:
                window.add(group)
            yield from self._run(window, to_the_end=group is BARRIER)
        yield from self._run(window, to_the_end=True)

    def drain(self, window: Window) -> None:
        """Send nothing more, and wait for what is owed."""
        while window.owed > 0 and not window.ended:
            self._receive(window, window.owed)

    def _run(self, window: Window, to_the_end: bool) -> Iterator[RequestGroup]:
        while window.groups:
            try:
                if requests := window.take_requests():
                    self.write(requests)
            except LinkLostError as error:
                window.lost, window.ended = error, True
            if window.first_is_answered:
                yield window.groups[0]
                window.drop_first()
            elif window.unsent or to_the_end:
                self._receive(window, window.wanted)
            else:
                return

    def _receive(self, window: Window, wanted: int) -> None:
        try:
            data = self.read(wanted)
        except LinkLostError as error:
            window.lost, data = error, b""
        window.received += data
        # Endless noise must not put off the timeout: give up once the nonce is misplaced at two timeouts in a row.
        if (now := self.link.now()) >= self._next_look:
            self._next_look, self._misplaced = now + self.timeout, (self._misplaced + 1) * window.latest_is_misplaced()
        window.ended = not data or self._misplaced > 1
