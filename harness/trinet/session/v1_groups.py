"""Groups of version 1 requests, and their nonces."""

import os

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.trits import Bytes, Trits, pack_pairs
from trinet.session.groups import RequestGroup
from trinet.wire import v1
from trinet.wire.common import Answers, Op, Status

ROUNDS = 4


class Nonces:
    """A counter under a secret permutation of 32 bits: a Feistel network with random tables as round functions.

    It needs no record of what it has issued, so memory does not grow with a run.
    """

    def __init__(self) -> None:
        self._tables = np.frombuffer(os.urandom(ROUNDS * 2 << 16), np.uint16).reshape(ROUNDS, -1)
        self._issued = 0

    def take(self, count: int) -> NDArray[np.uint32]:
        if self._issued + count > 1 << 32:
            raise InputError("version 1 has only 2^32 nonces, and this connection has used them all")
        counter = np.arange(self._issued, self._issued + count, dtype=np.uint32)
        self._issued += count
        left, right = (counter >> 16).astype(np.uint16), counter.astype(np.uint16)
        for table in self._tables:
            left, right = right, left ^ table.take(right)
        return np.asarray(left.astype(np.uint32) << 16 | right, np.uint32)


class V1Group(RequestGroup):
    """`expected` has each request's right result bytes. It must not come from the packed `payloads`."""

    as_mac32 = False
    """Whether the answers are MAC32's, whatever the opcode."""

    def __init__(
        self, op: int, nonces: NDArray[np.uint32], payloads: Bytes, expected: Trits, stored: Bytes | None = None
    ) -> None:
        self.op, self.nonces, self.payloads, self.stored = int(op), nonces, payloads, stored
        count = len(nonces)
        self.expected = expected.reshape(count, -1)
        self._answer_op = Op.MAC32 if self.as_mac32 else self.op
        frames, layout = v1.requests(self.op, nonces, payloads), v1.answer_layout(self._answer_op)
        self.requests = frames.tobytes()
        self.request_ends = range(frames.shape[1], frames.size + 1, frames.shape[1])
        self.answer_ends = range(layout.itemsize, count * layout.itemsize + 1, layout.itemsize)
        self.nonce_offset = 2 + self.expected.shape[1]

    def read(self, raw: bytes) -> Answers:
        return v1.read_answers(self._answer_op, raw)

    def messages(self, answers: Answers) -> list[bytes]:
        return v1.messages(self.op, self.payloads, answers, self.stored, self.as_mac32)

    def results(self, answers: Answers) -> Trits:
        return answers.body.view(np.int8).reshape(self.expected.shape)

    def wrong(self, answers: Answers, authentic: bool) -> NDArray[np.bool_]:
        return np.asarray((self.results(answers) != self.expected).any(axis=1))

    def mismatch(self, answers: Answers, index: int) -> str:
        got, due = (", ".join(map(str, values[index])) for values in (self.results(answers), self.expected))
        return f"{got}, where {due} is right"

    def where(self, index: int) -> str:
        return f"a {Op(self.op).name} request"


class Probes(V1Group):
    """Random dot products that only test the line, the node and the key."""

    as_mac32 = True

    def __init__(self, nonces: Nonces, count: int, op: int = Op.MAC32) -> None:
        random = np.frombuffer(os.urandom(count * 2 * v1.CHUNK), np.uint8)
        trits = (random % 3).view(np.int8).reshape(count, 2, v1.CHUNK) - np.int8(1)
        # No byte packs to AA, so a damaged probe cannot start a frame that nobody sent.
        trits[..., ::4] *= trits[..., ::4]
        trits[:, 1, -4:] = 0
        payloads = pack_pairs(trits).reshape(count, v1.PAYLOAD_SIZE)
        payloads[:, -1] = v1.PROBE_MARK
        super().__init__(op, nonces.take(count), payloads, (trits[:, 0] * trits[:, 1]).sum(axis=1, dtype=np.int8))

    def where(self, index: int) -> str:
        return "a probe"


class SetKey(V1Group):
    status = Status.KEY_SET

    def __init__(self, nonces: Nonces, key: bytes) -> None:
        super().__init__(Op.SETKEY, nonces.take(1), np.frombuffer(key, np.uint8)[None], np.zeros(1, np.int8))
