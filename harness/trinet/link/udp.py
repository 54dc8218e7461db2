"""Version 2 over UDP: one request or answer a datagram, put back in order."""

import socket
from abc import abstractmethod
from contextlib import suppress
from urllib.parse import urlsplit

from trinet.core.errors import InputError
from trinet.link.base import POLL_SECONDS, Limits, Link
from trinet.wire import v2
from trinet.wire.common import MAGIC, Op

MAX_DATAGRAM = 1472
MOST_UNANSWERED = 26
"""By the protocol, since a node keeps each sender's address beside its request."""
MIN_PATIENCE = 0.02
PATIENCE_FACTOR = 4
PATIENCE_DECAY = 0.99


class DatagramLink(Link):
    """Hands on only answers to its own requests, once each and in their order. A missing one reads as silence."""

    datagrams = True

    def __init__(self) -> None:
        self._answers: dict[bytes, bytes | None] = {}
        """By nonce, in the order of the requests."""
        self._given_up: dict[bytes, bytes | None] = {}
        self._slowest = 0.0
        self._silences = 0

    @abstractmethod
    def _send(self, datagram: bytes) -> None: ...

    @abstractmethod
    def _receive(self, timeout: float) -> bytes | None: ...

    def send_datagram(self, datagram: bytes) -> None:
        """For tests of a node, which send what no host would and must see every answer."""
        self._send(datagram)

    def receive_datagram(self, deadline: float) -> bytes | None:
        while (left := deadline - self.now()) > 0:
            if datagram := self._receive(left):
                return datagram
        return None

    def limits(self, window: int, rtscts: bool) -> Limits:
        """The window counts datagrams. The node's INFO says how many bytes of them it holds."""
        window = min(window, MOST_UNANSWERED)
        return Limits(window * MAX_DATAGRAM, window * MAX_DATAGRAM, window)

    def write(self, data: bytes) -> None:
        if data[len(MAGIC)] == Op.INFO:
            # A greeting: what came before is given up. The padding keeps INFO's answer no larger than its request.
            self._given_up |= self._answers
            self._answers = {}
            self._post(data.ljust(v2.INFO_ANSWER_SIZE, b"\0"))
            return
        self._given_up = {}
        while data:
            size = v2.request_size(data)
            self._post(data[:size])
            data = data[size:]

    def read(self, wanted: int, timeout: float) -> bytes:
        started = self.now()
        # Waiting out the whole timeout for each lost datagram would take for ever.
        patience = min(timeout, max(MIN_PATIENCE, PATIENCE_FACTOR * self._slowest) * 2**self._silences)
        while self._answers:
            if answer := self._answers[nonce := next(iter(self._answers))]:
                del self._answers[nonce]
                self._slowest, self._silences = max(self.now() - started, self._slowest * PATIENCE_DECAY), 0
                return answer
            if (left := started + patience - self.now()) <= 0:
                break
            self.raise_if_cancelled()
            if datagram := self._receive(left):
                for awaited in self._answers, self._given_up:
                    if awaited.get(datagram[v2.NONCE_IN_ANSWER], b"") is None:
                        awaited[datagram[v2.NONCE_IN_ANSWER]] = datagram
        self._silences = min(self._silences + 1, 20)
        return b""

    def leftovers(self) -> bytes:
        return b"".join(filter(None, [*self._given_up.values(), *self._answers.values()]))

    def _post(self, request: bytes) -> None:
        self._answers[request[v2.NONCE_IN_REQUEST]] = None
        self._send(request)


class UdpLink(DatagramLink):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.answerer = name, f"the node at {name}"
        try:
            url = urlsplit(name)
            if not url.hostname:
                raise ValueError("it should read udp://HOST:PORT")
            found = socket.getaddrinfo(url.hostname, url.port or v2.UDP_PORT, type=socket.SOCK_DGRAM)
            # The node has only IPv4, so that comes first where a name has both.
            family, kind, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            self._socket = socket.socket(family, kind)
            # Once connected, the system drops datagrams from any other address.
            self._socket.connect(address)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot open port {name}: {error}") from error

    def close(self) -> None:
        self._socket.close()

    def _send(self, datagram: bytes) -> None:
        # An ICMP error, which anyone can forge, is treated as one more lost datagram.
        with suppress(OSError):
            self._socket.send(datagram)

    def _receive(self, timeout: float) -> bytes | None:
        with suppress(OSError):
            self._socket.settimeout(min(timeout, POLL_SECONDS))
            return self._socket.recv(MAX_DATAGRAM)
        return None
