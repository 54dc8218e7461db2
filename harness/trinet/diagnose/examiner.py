"""Puts single requests to a node, and knows from the specification what must come back."""

import os
import random
from typing import NamedTuple

from trinet.link.base import Link
from trinet.wire import v1, v2
from trinet.wire.common import MAGIC, ZERO_KEY, Op, Status, sign

_FIELDS = {
    v1.ANSWER_MAGIC: {"magic": 1, "result": 0, "status": 1, "nonce": 4, "node id": 4, "tag": 8},
    v2.ANSWER_MAGIC: {"magic": 1, "status": 1, "nonce": 8, "node id": 4, "body": 0, "tag": 8},
}
"""Each answer's fields and their sizes. The one of no size takes what is left."""
SHOWN_BYTES = 80


class Violation(Exception):
    pass


class MissingAnswer(Violation):
    """On a network, this may be nobody's fault."""


class Exchange(NamedTuple):
    request: bytes
    answer: bytes


class Examiner:
    def __init__(self, link: Link, node_id: int, key: bytes | None, timeout: float, has_dot6: bool = True) -> None:
        self._has_dot6 = has_dot6
        self.link, self.key, self.timeout = link, key, timeout
        self.node_id, self.setkey_nonce = node_id, b""
        self.memory = [bytes(v1.CHUNK_BYTES)] * v1.STORE_WORDS
        self.random = random.Random(os.urandom(16))

    def noise(self, size: int) -> bytes:
        """Random bytes that cannot start a frame."""
        return self.random.randbytes(size).replace(MAGIC[:1], b"\xab")

    def exchange(self, op: int, payload: bytes, nonce: bytes | None = None, trig: int = 0) -> Exchange:
        """A request and its right answer. What the request does to the node is noted here too."""
        nonce, payload = nonce or self.noise(4), payload.ljust(v1.PAYLOAD_SIZE, b"\0")
        status, signed = Status.NO_KEY if self.key is None else Status.OK, payload
        if op == Op.SETKEY:
            status, result = Status.KEY_SET if self.key is None else Status.KEY_LOCKED, b"\0"
            self.key, self.setkey_nonce = (self.key, self.setkey_nonce) if self.key else (payload, nonce)
        elif op == Op.SETX and self._has_dot6:
            signed, result = payload[:10], payload[1:2]
            self.memory[_word(payload[0], payload[1])] = payload[2:10]
        elif op == Op.DOT6 and self._has_dot6:
            words = [self.memory[_word(plane, payload[8])] for plane in range(v1.PLANES)]
            signed = payload[:10] + b"".join(words)
            result = bytes(_dot(payload[:8], x) * (payload[9] >> plane & 1) for plane, x in enumerate(words))
        else:
            result = bytes([_dot(payload[:8], payload[8:])])
        node_id = self.node_id.to_bytes(4, "little")
        tag = sign(bytes([op]) + nonce + signed + result + node_id, self.key or ZERO_KEY)
        answer = bytes([v1.ANSWER_MAGIC, *result, status]) + nonce + node_id + tag
        return Exchange(MAGIC + bytes([op]) + nonce + payload + bytes([trig]), answer)

    def any_mac32(self) -> Exchange:
        return self.exchange(Op.MAC32, self.noise(v1.PAYLOAD_SIZE))

    def ask(self, op: int, payload: bytes, nonce: bytes | None = None, trig: int = 0) -> None:
        exchange = self.exchange(op, payload, nonce, trig)
        self.expect(exchange.request, exchange)

    def expect(self, line: bytes, *exchanges: Exchange) -> None:
        """Send these bytes. Exactly these answers must follow."""
        self.link.write(line)
        compare(self.read(sum(len(exchange.answer) for exchange in exchanges)), *exchanges)

    def read(self, size: int) -> bytes:
        got = b""
        while len(got) < size and (data := self.link.read(size - len(got), self.timeout)):
            got += data
        return got


def compare(got: bytes, *exchanges: Exchange) -> None:
    for request, answer in exchanges:
        if not got.startswith(answer):
            # A SETKEY request holds a key, which no output shows.
            sent = "SETKEY" if request[2] == Op.SETKEY else _shown(request)
            bytes_ = f"{sent} got {_shown(got[: len(answer)])}, where {_shown(answer)} is right"
            raise (Violation if got else MissingAnswer)(f"{_first_difference(answer, got)}: {bytes_}")
        got = got[len(answer) :]
    if got:
        raise Violation(f"{len(got)} bytes came that no request asked for")


def _shown(data: bytes) -> str:
    return (data[:SHOWN_BYTES].hex() or "nothing") + "..." * (len(data) > SHOWN_BYTES)


def _word(plane: int, chunk: int) -> int:
    return (v1.PLANE_WORDS * plane + chunk) % v1.STORE_WORDS


def _dot(w: bytes, x: bytes) -> int:
    def trit(packed: bytes, index: int) -> int:
        return (0, 1, -1, 0)[packed[index // 4] >> 2 * (index % 4) & 3]

    return sum(trit(w, index) * trit(x, index) for index in range(v1.CHUNK)) % 256


def _first_difference(answer: bytes, got: bytes) -> str:
    if len(got) < len(answer):
        return "the answer is cut short or missing"
    start, fields = 0, _FIELDS[answer[0]]
    for name, size in fields.items():
        end = start + (size or len(answer) - sum(fields.values()))
        if got[start:end] != answer[start:end]:
            return f"wrong {name}"
        start = end
    return "no field is wrong"
