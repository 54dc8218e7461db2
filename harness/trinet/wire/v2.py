"""Version 2: resident weights and tagged requests, as docs/protocol-v2.md specifies."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trinet.wire.common import MAGIC, TAG_SIZE, Answers, Op, sign

VERSION = 2
UDP_PORT = 21586
OPCODES = range(0x10, 0x40)
ANSWER_MAGIC = 0xA6
WORD_TRITS = 20
WORD_BYTES = 4
DIGITS = 6
VECTOR_WORD_BYTES = DIGITS * WORD_BYTES
MAX_DATA = 1024
MAX_ROWS = 255
MAX_WIDTH = 3
CHALLENGE_SIZE = 20
NONCE_IN_REQUEST = slice(3, 11)
NONCE_IN_ANSWER = slice(2, 10)

HEADER = struct.Struct("<BQHIHBB")
REQUEST_OVERHEAD = len(MAGIC) + HEADER.size + TAG_SIZE
ANSWER_HEAD = struct.Struct("<BBQI")
ANSWER_OVERHEAD = ANSWER_HEAD.size + TAG_SIZE
STAMPS = struct.Struct("<QQ")

# Version 1 signs nothing that starts with 03 and is longer than 20 bytes; every message here is both.
REQUEST_DOMAIN = b"\x03Q"
ANSWER_DOMAIN = b"\x03A"
INFO_DOMAIN = b"\x03I"
DIGEST_DOMAIN = b"\x03D"
_CONTEXT = struct.Struct("<2sIQ")
_HEAD_FIELDS = np.dtype([("magic", "u1"), ("status", "u1"), ("nonce", "<u8"), ("id", "<u4"), ("tag", "<u8")])


class Header(NamedTuple):
    op: int
    nonce: int
    length: int = 0
    address: int = 0
    words: int = 0
    rows: int = 0
    width: int = 0

    def pack(self) -> bytes:
        return HEADER.pack(*self)

    @classmethod
    def unpack(cls, frame: bytes, start: int = 0) -> Self:
        return cls(*HEADER.unpack_from(frame, start))

    @property
    def answer_size(self) -> int:
        """The size of the answer, if the node does not refuse the request."""
        if self.op == Op.MULTIPLY:
            return ANSWER_OVERHEAD + self.rows * self.width
        return ANSWER_OVERHEAD + (TAG_SIZE if self.op == Op.DIGEST else 0)


INFO_FORMAT = "BBBBIHHHQQQQHHH"
_INFO = struct.Struct("<" + INFO_FORMAT)
INFO_ANSWER_SIZE = ANSWER_OVERHEAD + _INFO.size


class Info(NamedTuple):
    """What a node can do, and the state that it is in."""

    version: int
    word_trits: int
    digits: int
    max_width: int
    weight_words: int
    vector_words: int
    max_data: int
    request_buffer: int
    epoch: int
    last_nonce: int
    weights_stamp: int
    vector_stamp: int
    framing_errors: int
    overruns: int
    rejected_requests: int

    def pack(self) -> bytes:
        return _INFO.pack(*self)

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        return cls(*_INFO.unpack(body))


def context(domain: bytes, node_id: int, epoch: int) -> bytes:
    """The start of every signed message."""
    return _CONTEXT.pack(domain, node_id, epoch)


def request(header: Header, data: bytes, node_id: int, epoch: int, key: bytes) -> bytes:
    packed = header.pack()
    return MAGIC + packed + sign(context(REQUEST_DOMAIN, node_id, epoch) + packed + data, key) + data


def stamped(stamp: int, tagged_header: bytes) -> int:
    """A stamp after one more write. It depends on every write so far, so one that was lost is never papered over."""
    return stamp ^ int.from_bytes(tagged_header[HEADER.size : HEADER.size + TAG_SIZE], "little")


def answer_message(node_id: int, epoch: int, tagged_header: bytes, stamps: bytes, status: int, body: bytes) -> bytes:
    return context(ANSWER_DOMAIN, node_id, epoch) + tagged_header + stamps + bytes([status]) + body


def request_size(start: bytes) -> int:
    """The size of the tagged request that starts with these bytes."""
    return REQUEST_OVERHEAD + Header.unpack(start, len(MAGIC)).length


def info_message(node_id: int, challenge: bytes, status: int, body: bytes) -> bytes:
    start = context(INFO_DOMAIN, node_id, Info.unpack(body).epoch)
    return start + bytes([Op.INFO]) + challenge + bytes([status]) + body


def digest(header: Header, memory: bytes, node_id: int, epoch: int, key: bytes) -> bytes:
    return sign(context(DIGEST_DOMAIN, node_id, epoch) + header.pack() + memory, key)


def answer(status: int, nonce: int, node_id: int, body: bytes, tag: bytes) -> bytes:
    return ANSWER_HEAD.pack(ANSWER_MAGIC, status, nonce, node_id) + body + tag


def read_answers(raw: bytes, ends: Sequence[int]) -> Answers:
    heads, bodies, start = [], [], 0
    for end in ends:
        heads += [raw[start : start + ANSWER_HEAD.size], raw[end - TAG_SIZE : end]]
        bodies.append(raw[start + ANSWER_HEAD.size : end - TAG_SIZE])
        start = end
    fields = np.frombuffer(b"".join(heads), _HEAD_FIELDS)
    body = np.frombuffer(b"".join(bodies), np.uint8)
    return Answers(
        fields["magic"] == ANSWER_MAGIC, fields["status"], fields["nonce"], fields["id"], fields["tag"], body
    )


def width_for(bound: int) -> int:
    """The fewest bytes that hold every result in -bound..bound."""
    return bound.bit_length() // 8 + 1


def pack_results(values: NDArray[np.number[Any]], width: int) -> bytes:
    return values.astype("<i4").view(np.uint8).reshape(-1, 4)[:, :width].tobytes()


def unpack_results(body: NDArray[np.uint8], width: int) -> NDArray[np.int64]:
    wide = np.zeros((len(body) // width, 4), np.uint8)
    wide[:, 4 - width :] = body.reshape(-1, width)
    return np.asarray(wide.view("<i4").ravel() >> 8 * (4 - width), np.int64)
