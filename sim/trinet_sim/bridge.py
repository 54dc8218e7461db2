"""The CP2102N in simulated time. Every link time that the project reports comes from here."""

import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from trinet.link.base import LocalLink
from trinet.link.in_process import Responder
from trinet.link.usb_bridge import DEFAULT_BAUD, RECEIVE_BUFFER, actual_baud
from trinet_sim.simulator import UNLIMITED

POLL_SECONDS = 125e-6
LATENCY_POLLS = 8
"""1 ms each way, on top of the wait for the next poll."""
RTS_STOP, RTS_RELEASE = 448, 384
BYTES_AFTER_STOP = 2
NODE_ANSWER_QUEUE = 2048


class UartPins(Protocol):
    """A node at its UART."""

    unsent: bytearray

    def run_bits(self, bits: float, room: int) -> bytes:
        """Let this many bit times pass. The node sends at most `room` bytes before CTS stops it."""


class TimedNode:
    """A software node on a line of finite speed. It answers at the next poll, which is slower than the gateware."""

    def __init__(self, node: Responder) -> None:
        self.node, self.unsent, self.answers = node, bytearray(), bytearray()
        self._bits_in = self._bits_out = 0.0

    def run_bits(self, bits: float, room: int) -> bytes:
        count, self._bits_out = _whole_bytes(self._bits_out + bits, min(room, len(self.answers)))
        sent = bytes(self.answers[:count])
        del self.answers[:count]
        accepted = len(self.unsent) if len(self.answers) < NODE_ANSWER_QUEUE else 0
        count, self._bits_in = _whole_bytes(self._bits_in + bits, accepted)
        if count:
            self.answers += self.node.feed(bytes(self.unsent[:count]))
            del self.unsent[:count]
        return sent


def _whole_bytes(bits: float, available: int) -> tuple[int, float]:
    """The bytes that these bit times finish, and the time already spent on the next. An idle line saves nothing up."""
    count = int(bits // 10)
    return (count, bits - 10 * count) if count < available else (available, 0)


class Bridge(LocalLink):
    """The host is infinitely fast here. While `stalled(now)`, it fetches nothing, and the buffer may overflow."""

    name = "bridge"
    answerer = "a simulated node behind a model of the USB bridge (no board took part)"

    def __init__(
        self,
        pins: UartPins,
        baud: int = DEFAULT_BAUD,
        rtscts: bool = False,
        stalled: Callable[[float], bool] = lambda now: False,
    ) -> None:
        self.pins, self._rtscts, self._stalled = pins, rtscts, stalled
        self._bits_a_poll = actual_baud(baud) * POLL_SECONDS
        self.lost = 0
        self._polls = self._last_activity = 0
        self._buffer, self._stopped = b"", False
        self._outbound, self._inbound = deque[tuple[int, bytes]](), deque[tuple[int, bytes]]()

    def write(self, data: bytes) -> None:
        self._outbound.append((self._polls + LATENCY_POLLS, data))

    def read(self, wanted: int, timeout: float) -> bytes:
        deadline = self.now() + timeout
        while self.now() < deadline:
            if data := self.advance():
                return data
        return b""

    def advance(self) -> bytes:
        while self._outbound and self._outbound[0][0] <= self._polls:
            self.pins.unsent += self._outbound.popleft()[1]
        arrived = self.pins.run_bits(self._bits_a_poll, self._room())
        self._polls += 1
        if arrived or self.pins.unsent:
            self._last_activity = self._polls
        free = RECEIVE_BUFFER - len(self._buffer)
        self._buffer += arrived[:free]
        self.lost += max(0, len(arrived) - free)
        if self._buffer and not self._stalled(self.now()):
            self._inbound.append((self._polls + LATENCY_POLLS, self._buffer))
            self._buffer = b""
        return self._inbound.popleft()[1] if self._inbound and self._inbound[0][0] <= self._polls else b""

    @property
    def idle(self) -> bool:
        return not (self._outbound or self._inbound or self._buffer) and self._polls > self._last_activity + 400

    def now(self) -> float:
        return self._polls * POLL_SECONDS

    def _room(self) -> int:
        if not self._rtscts:
            return UNLIMITED
        self._stopped = len(self._buffer) > RTS_RELEASE if self._stopped else len(self._buffer) >= RTS_STOP
        return 0 if self._stopped else RTS_STOP - len(self._buffer) + BYTES_AFTER_STOP


class PacedLink(LocalLink):
    """A bridge whose simulated time is held back to the wall clock's."""

    name = "paced"
    answerer = Bridge.answerer

    def __init__(self, bridge: Bridge) -> None:
        self._bridge, self._origin = bridge, time.perf_counter()

    def write(self, data: bytes) -> None:
        if self.idle:
            self._origin = time.perf_counter() - self._bridge.now()
        self._bridge.write(data)

    def advance(self) -> bytes:
        data = b"".join(self._bridge.advance() for _ in range(LATENCY_POLLS // 4))
        time.sleep(max(0, self._origin + self._bridge.now() - time.perf_counter()))
        return data

    @property
    def idle(self) -> bool:
        return self._bridge.idle
