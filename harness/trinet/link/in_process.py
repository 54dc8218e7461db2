"""A software node in this process."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from trinet.link.base import LocalLink
from trinet.link.udp import DatagramLink


class Responder(Protocol):
    def feed(self, data: bytes) -> bytes: ...


class VirtualLink(LocalLink):
    name = "virtual"
    answerer = "a software model (no board took part)"

    def __init__(self, node: Responder) -> None:
        self.node = node
        self._answers = b""

    def write(self, data: bytes) -> None:
        self._answers += self.node.feed(data)

    def advance(self) -> bytes:
        answers, self._answers = self._answers, b""
        return answers

    @property
    def idle(self) -> bool:
        return not self._answers


class VirtualNetwork(DatagramLink):
    """Time passes only while the host waits for an answer that will not come."""

    name, answerer = VirtualLink.name, VirtualLink.answerer

    def __init__(self, answer: Callable[[bytes], bytes]) -> None:
        super().__init__()
        self._answer, self._arrived, self._clock = answer, deque[bytes](), 0.0

    def now(self) -> float:
        return self._clock

    def _send(self, datagram: bytes) -> None:
        self._arrived.extend(filter(None, [self._answer(datagram)]))

    def _receive(self, timeout: float) -> bytes | None:
        if self._arrived:
            return self._arrived.popleft()
        self._clock += max(timeout, 1e-3)
        return None
