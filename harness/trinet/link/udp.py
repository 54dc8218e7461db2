"""Version 2 over UDP: one request or answer a datagram, put back in order."""

import selectors
import socket
from abc import abstractmethod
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
        self._silences, self._overdue = 0, b""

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
        self._given_up, start = {}, 0
        while start < len(data):
            self._post(data[start : (start := start + v2.request_size(data, start))])

    def read(self, wanted: int, timeout: float) -> bytes:
        answers, ready, size = self._answers, [], 0
        while answers and size < wanted and (answer := self._await(nonce := next(iter(answers)), timeout)):
            del answers[nonce]
            ready.append(answer)
            size += len(answer)
        return b"".join(ready)

    def _await(self, nonce: bytes, timeout: float) -> bytes | None:
        """An answer that was waited for in vain is not waited for again."""
        if (answer := self._answers[nonce]) or nonce == self._overdue:
            return answer
        # Waiting out the whole timeout for each lost datagram would take for ever.
        patience = min(timeout, max(MIN_PATIENCE, PATIENCE_FACTOR * self._slowest) * 2**self._silences)
        started = now = self.now()
        while now < started + patience:
            self.raise_if_cancelled()
            datagram, now = self._receive(started + patience - now), self.now()
            if datagram and (echo := datagram[v2.NONCE_IN_ANSWER]) == nonce:
                self._slowest, self._silences = max(now - started, self._slowest * PATIENCE_DECAY), 0
                return datagram
            for awaited in (self._answers, self._given_up) if datagram else ():
                if awaited.get(echo, b"") is None:
                    awaited[echo] = datagram
        self._silences, self._overdue = min(self._silences + 1, 20), nonce
        return None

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
            self._socket.setblocking(False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot open port {name}: {error}") from error
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def close(self) -> None:
        self._selector.close()
        self._socket.close()

    def _send(self, datagram: bytes) -> None:
        # An ICMP error, which anyone can forge, is treated as one more lost datagram.
        try:  # noqa: SIM105
            self._socket.send(datagram)
        except OSError:
            pass

    def _receive(self, timeout: float) -> bytes | None:
        try:
            return self._socket.recv(MAX_DATAGRAM) if self._selector.select(min(timeout, POLL_SECONDS)) else None
        except OSError:
            return None
