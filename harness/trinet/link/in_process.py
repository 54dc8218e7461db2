"""A software node in this process."""

from typing import Protocol

from trinet.link.base import LocalLink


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
