"""Groups of version 2 requests."""

import secrets
from collections import deque
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.session.conditions import Signer
from trinet.session.groups import RequestGroup
from trinet.wire import v2, v3
from trinet.wire.common import MAGIC, Answers, Op


class Request(NamedTuple):
    header: v2.Header
    frame: bytes
    stamps: bytes
    """The stamps that the node must hold once it has carried this out."""
    answer_size: int


class Requester:
    """Numbers and tags requests, and mirrors the stamps that they leave on the node."""

    def __init__(self, signer: Signer, info: v2.Info) -> None:
        self.signer, self.info, self.epoch = signer, info, info.epoch
        self.max_data = min(info.max_data, info.request_buffer - v2.REQUEST_OVERHEAD, v2.MAX_DATA)
        # The jump makes nonces unpredictable, and passes those of any request that is still on its way.
        self.last_nonce = info.last_nonce + (1 << 24) + secrets.randbits(32)
        self._weights_stamp, self._vector_stamp = info.weights_stamp, info.vector_stamp
        self._confirmed_nonce, self._confirmed_stamp = info.last_nonce, info.weights_stamp
        self._unconfirmed_loads = deque[tuple[int, int]]()
        """The nonce and the tag of each LOAD that no answer has yet shown to be done."""
        self.stamps = v2.STAMPS.pack(self._weights_stamp, self._vector_stamp)

    def request(
        self, op: Op, address: int = 0, data: bytes = b"", words: int = 0, rows: int = 0, width: int = 0
    ) -> Request:
        self.last_nonce += 1
        header = v2.Header(op, self.last_nonce, len(data), address, words, rows, width)
        frame = v2.request(header, data, self.signer.node_id, self.epoch, self.signer.key)
        if op == Op.VECTOR or op in v3.WEIGHT_WRITES:
            tag = v2.stamped(0, frame[len(MAGIC) : v2.REQUEST_OVERHEAD])
            if op == Op.VECTOR:
                self._vector_stamp ^= tag
            else:
                self._weights_stamp ^= tag
                self._unconfirmed_loads.append((header.nonce, tag))
            self.stamps = v2.STAMPS.pack(self._weights_stamp, self._vector_stamp)
        size = v3.answer_size(header, data) if self.info.version == v3.VERSION else header.answer_size
        return Request(header, frame, self.stamps, size)

    def digest(self, header: v2.Header, memory: bytes) -> bytes:
        """What the answer to this DIGEST holds, if the node has this memory."""
        padding = v3.DIGEST_PADDING if self.info.version == v3.VERSION else b""
        return v2.digest(header, padding + memory, self.signer.node_id, self.epoch, self.signer.key)

    def confirm(self, nonce: int) -> None:
        """This request's answer was accepted, so every LOAD up to it was carried out."""
        self._confirmed_nonce = nonce
        while self._unconfirmed_loads and self._unconfirmed_loads[0][0] <= nonce:
            self._confirmed_stamp ^= self._unconfirmed_loads.popleft()[1]

    def explains(self, info: v2.Info) -> bool:
        """Whether our own requests account for a later greeting's state: no reset, and no other host's weights."""
        if info.epoch != self.epoch or not self._confirmed_nonce <= info.last_nonce <= self.last_nonce:
            return False
        in_doubt = [tag for nonce, tag in self._unconfirmed_loads if nonce <= info.last_nonce]
        return _is_xor_of_some(info.weights_stamp ^ self._confirmed_stamp, in_doubt)


def _is_xor_of_some(target: int, values: Iterable[int]) -> bool:
    """Gaussian elimination over bits."""
    basis: list[int] = []

    def reduced(value: int) -> int:
        for other in basis:
            value = min(value, value ^ other)
        return value

    for value in values:
        basis.append(reduced(value))
    return reduced(target) == 0


class V2Group(RequestGroup):
    """Requests whose answers have no result that could be wrong."""

    nonce_offset = v2.NONCE_IN_ANSWER.start
    signs_state = True

    def __init__(self, epoch: int, requests: Iterable[Request]) -> None:
        self.epoch, self.sent = epoch, list(requests)
        self.requests = b"".join([request.frame for request in self.sent])
        self.request_ends = list(accumulate([len(request.frame) for request in self.sent]))
        self.answer_ends = list(accumulate([request.answer_size for request in self.sent]))
        self.nonces = np.array([request.header.nonce for request in self.sent], np.uint64)

    def read(self, raw: bytes) -> Answers:
        return v2.read_answers(raw, self.answer_ends)

    def messages(self, answers: Answers) -> list[bytes]:
        body, start, messages = answers.body.tobytes(), 0, []
        fields = zip(self.sent, answers.nonce.tolist(), answers.node_id.tolist(), answers.status.tolist(), strict=True)
        for (_, frame, stamps, size), nonce, node_id, status in fields:
            end = start + size - v2.ANSWER_OVERHEAD
            tagged = frame[len(MAGIC) : v2.REQUEST_OVERHEAD]
            echoed = tagged[:1] + nonce.to_bytes(8, "little") + tagged[9:]
            messages.append(v2.answer_message(node_id, self.epoch, echoed, stamps, status, body[start:end]))
            start = end
        return messages

    def wrong(self, answers: Answers, authentic: bool) -> NDArray[np.bool_]:
        return np.zeros(len(self), np.bool_)

    def where(self, index: int) -> str:
        header = self.sent[index].header
        return f"a {Op(header.op).name} request at word {header.address:,}"


class InfoQuestion(RequestGroup):
    """Asks a node what it can do. `request` is a version 1 request, which an old node answers as MAC32."""

    nonce_offset = v2.NONCE_IN_ANSWER.start

    def __init__(self, request: bytes) -> None:
        self.requests, self._challenge = request, request[len(MAGIC) + 1 : -1]
        self.request_ends, self.answer_ends = [len(request)], [v2.INFO_ANSWER_SIZE]
        self.nonces = np.frombuffer(self._challenge, "<u8", 1)

    def read(self, raw: bytes) -> Answers:
        return v2.read_answers(raw, self.answer_ends)

    def messages(self, answers: Answers) -> list[bytes]:
        node_id, status = int(answers.node_id[0]), int(answers.status[0])
        return [v2.info_message(node_id, self._challenge, status, answers.body.tobytes())]

    def wrong(self, answers: Answers, authentic: bool) -> NDArray[np.bool_]:
        return np.zeros(1, np.bool_)

    def where(self, index: int) -> str:
        return "the INFO request"
