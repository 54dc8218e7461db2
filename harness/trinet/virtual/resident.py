"""Version 2 of the protocol in the software node."""

import os

import numpy as np

from trinet.core.trits import Bytes, Int64s
from trinet.virtual.sums import TRITS_OF_BYTE, Multiplier
from trinet.wire import v2, v3
from trinet.wire.common import MAGIC, ZERO_KEY, Op, Status, sign
from trinet.wire.node import NodeSpec

_WIDTHS = range(1, v2.MAX_WIDTH + 1)


class ResidentUnit:
    def __init__(self, spec: NodeSpec, allocated: int | None = None) -> None:
        self._spec, self._multiplier = spec, Multiplier()
        self.weights = np.zeros((allocated or spec.weight_words, v2.WORD_BYTES), np.uint8)
        self.vector = np.zeros((spec.vector_words, v2.WORD_TRITS), np.int16)
        self.reset()

    @property
    def capacity(self) -> int:
        return self._spec.weight_words

    def reset(self) -> None:
        self.epoch = self.last_nonce = self.weights_stamp = self.vector_stamp = self.rejected = 0

    def begin_epoch(self, setkey_nonce: bytes) -> None:
        self.epoch = int.from_bytes(setkey_nonce + os.urandom(4), "little")

    def count_rejected(self) -> None:
        self.rejected = (self.rejected + 1) & 0xFFFF

    def write_weights(self, address: int, data: bytes) -> None:
        words = _whole_words(data, v2.WORD_BYTES)[: len(self.weights) - address]
        self.weights[address : address + len(words)] = words

    def answer(self, frame: bytes, node_id: int, key: bytes | None) -> bytes:
        if frame[0] == Op.INFO:
            return self._info(frame[1:], node_id, key)
        header, data = v2.Header.unpack(frame), frame[v2.TAGGED_HEADER_SIZE :]
        if key is None or not self.admits(frame, node_id, key):
            self.count_rejected()
            return b""
        self.last_nonce = header.nonce
        status, body = Status.REFUSED, b""
        if self._is_valid(header, data):
            status, body = Status.OK, self._execute(header, data, node_id, key)
            self.stamp(frame)
        return self.signed(frame, status, body, node_id, key)

    def admits(self, frame: bytes, node_id: int, key: bytes) -> bool:
        header, data = v2.Header.unpack(frame), frame[v2.TAGGED_HEADER_SIZE :]
        whole = len(data) == header.length <= v2.MAX_DATA
        return (
            whole
            and header.nonce > self.last_nonce
            and MAGIC + frame == v2.request(header, data, node_id, self.epoch, key)
        )

    def stamp(self, frame: bytes) -> None:
        if frame[0] in v3.WEIGHT_WRITES:
            self.weights_stamp = v2.stamped(self.weights_stamp, frame)
        elif frame[0] == Op.VECTOR:
            self.vector_stamp = v2.stamped(self.vector_stamp, frame)

    def signed(self, frame: bytes, status: int, body: bytes, node_id: int, key: bytes) -> bytes:
        stamps = v2.STAMPS.pack(self.weights_stamp, self.vector_stamp)
        tag = sign(v2.answer_message(node_id, self.epoch, frame[: v2.TAGGED_HEADER_SIZE], stamps, status, body), key)
        return v2.answer(status, v2.Header.unpack(frame).nonce, node_id, body, tag)

    def _is_valid(self, header: v2.Header, data: bytes) -> bool:
        inside = header.address < self.capacity
        match header.op:
            case Op.LOAD:
                return inside
            case Op.VECTOR:
                return header.address < len(self.vector)
            case Op.MULTIPLY:
                return inside and 0 < header.words <= len(self.vector) and header.rows > 0 and header.width in _WIDTHS
            case Op.DIGEST:
                return inside and header.words > 0
        return header.op == Op.DETAILS

    def _execute(self, header: v2.Header, data: bytes, node_id: int, key: bytes) -> bytes:
        if header.op == Op.LOAD:
            self.write_weights(header.address, data)
            return b""
        if header.op == Op.VECTOR:
            words = _whole_words(data, v2.VECTOR_WORD_BYTES)[: len(self.vector) - header.address]
            digits = TRITS_OF_BYTE.take(words, axis=0).reshape(len(words), v2.DIGITS, v2.WORD_TRITS)
            self.vector[header.address : header.address + len(words)] = 3 ** np.arange(v2.DIGITS) @ digits
            return b""
        if header.op == Op.DETAILS:
            return v2.DETAILS.pack(*self._spec.details)
        if header.op == Op.DIGEST:
            return v2.digest(header, self._digested(header), node_id, self.epoch, key)
        return self._multiply(header, data)

    def _digested(self, header: v2.Header) -> bytes:
        return self._read(header.address, header.words).tobytes()

    def _multiply(self, header: v2.Header, data: bytes) -> bytes:
        return v2.pack_results(self._sums(header, header.rows, 1), header.width)

    def _sums(self, header: v2.Header, rows: int, vectors: int) -> Int64s:
        weights = self._read(header.address, rows * header.words).reshape(rows, -1)
        return self._multiplier.sums(weights, self.vector[: vectors * header.words].reshape(vectors, -1))

    def _read(self, address: int, words: int) -> Bytes:
        """Zeros stand for whatever lies past the end."""
        held = self.weights[address : address + words]
        return held if len(held) == words else np.pad(held, ((0, words - len(held)), (0, 0)))

    def _info(self, challenge: bytes, node_id: int, key: bytes | None) -> bytes:
        state = self.epoch, self.last_nonce, self.weights_stamp, self.vector_stamp
        body = v2.Info(*(*self._spec.limits, *state, 0, 0, self.rejected))._replace(weight_words=self.capacity).pack()
        status = Status.NO_KEY if key is None else Status.OK
        tag = sign(v2.info_message(node_id, challenge, status, body), key or ZERO_KEY)
        return v2.answer(status, int.from_bytes(challenge[:8], "little"), node_id, body, tag)


def _whole_words(data: bytes, size: int) -> Bytes:
    return np.frombuffer(data, np.uint8, len(data) // size * size).reshape(-1, size)
