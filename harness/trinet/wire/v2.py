"""Version 2: resident weights and tagged requests, as docs/protocol-v2.md specifies."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Any, NamedTuple, Self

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
NO_PHY = 0xFF
STAMPS = struct.Struct("<QQ")

# Version 1 signs nothing that starts with 03 and is longer than 20 bytes; every message here is both.
REQUEST_DOMAIN = b"\x03Q"
ANSWER_DOMAIN = b"\x03A"
INFO_DOMAIN = b"\x03I"
DIGEST_DOMAIN = b"\x03D"
_CONTEXT = struct.Struct("<2sIQ")

U8 = Annotated[int, "B"]
U16 = Annotated[int, "H"]
U32 = Annotated[int, "I"]
U64 = Annotated[int, "Q"]


class WireLayout(struct.Struct):
    """The bytes of a named tuple, little-endian. `sizes` and `starts` give each field's, by name."""

    def __init__(self, fields: type) -> None:
        codes = {name: kind.__metadata__[0] for name, kind in fields.__annotations__.items()}
        super().__init__("<" + "".join(codes.values()))
        self.sizes = {name: struct.calcsize(f"<{code}") for name, code in codes.items()}
        self.starts = dict(zip(codes, accumulate(self.sizes.values(), initial=0), strict=False))

    def span(self, name: str, after: int = 0) -> slice:
        return slice(after + self.starts[name], after + self.starts[name] + self.sizes[name])


class Header(NamedTuple):
    op: U8
    nonce: U64
    length: U16 = 0
    address: U32 = 0
    words: U16 = 0
    rows: U8 = 0
    width: U8 = 0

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
        return ANSWER_OVERHEAD + _BODY_SIZES.get(self.op, 0)


class AnswerHead(NamedTuple):
    magic: U8
    status: U8
    nonce: U64
    node_id: U32


class Info(NamedTuple):
    """What a node can do, and the state that it is in."""

    version: U8
    word_trits: U8
    digits: U8
    max_width: U8
    weight_words: U32
    vector_words: U16
    max_data: U16
    request_buffer: U16
    epoch: U64
    last_nonce: U64
    weights_stamp: U64
    vector_stamp: U64
    framing_errors: U16
    overruns: U16
    rejected_requests: U16

    def pack(self) -> bytes:
        return INFO.pack(*self)

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        return cls(*INFO.unpack(body))

    @property
    def burst_words(self) -> int:
        """Version 3 states the trits of a burst in place of those of a word."""
        return self.word_trits // WORD_TRITS

    @property
    def most_vectors(self) -> int:
        """It states the vectors of one MULTIPLY in place of the largest width."""
        return self.max_width if self.version > VERSION else 1

    def unusable(self) -> str | None:
        """The first field that is outside what a host must accept, in words."""
        newer = self.version == VERSION + 1
        exact = {
            "version": (self.version, VERSION + (self.version > VERSION)),
            "trits a word": (self.word_trits, WORD_TRITS << newer * max(self.burst_words.bit_length() - 1, 0)),
            "digits an activation": (self.digits, DIGITS),
        }
        least = {
            "vectors a pass" if newer else "largest width": (self.max_width, 1),
            "capacity": (self.weight_words, int(not newer)),
            "vector's size": (self.vector_words, 1),
            "largest data": (self.max_data, MAX_DATA if newer else VECTOR_WORD_BYTES),
            "buffer for requests": (self.request_buffer, REQUEST_OVERHEAD + (MAX_DATA if newer else VECTOR_WORD_BYTES)),
        }
        for field, (stated, needed) in (exact | least).items():
            if stated < needed or (field in exact and stated != needed):
                wanted = f"{needed}{' or more' * (field in least)}"
                return f"gives {stated} as its {field} in INFO, and this host needs {wanted}"
        return None


class Details(NamedTuple):
    """The rest of a node's description, for which INFO has no room, and the state of its Ethernet port."""

    clock_hz: U32
    bit_period: U32
    lanes: U16
    flow_control: U8
    ip: U32 = 0
    udp_port: U16 = 0
    phy_address: U8 = NO_PHY
    phy_id: U32 = 0
    phy_status: U16 = 0
    partner_abilities: U16 = 0
    frames_seen: U16 = 0
    frames_damaged: U16 = 0
    frames_ignored: U16 = 0
    frames_without_room: U16 = 0
    frames_sent: U16 = 0


HEADER, ANSWER_HEAD, INFO, DETAILS = map(WireLayout, (Header, AnswerHead, Info, Details))
_BODY_SIZES: dict[int, int] = {Op.DIGEST: TAG_SIZE, Op.DETAILS: DETAILS.size}
TAGGED_HEADER_SIZE = HEADER.size + TAG_SIZE
REQUEST_OVERHEAD, ANSWER_OVERHEAD = len(MAGIC) + TAGGED_HEADER_SIZE, ANSWER_HEAD.size + TAG_SIZE
INFO_ANSWER_SIZE = ANSWER_OVERHEAD + INFO.size
NONCE_IN_REQUEST, NONCE_IN_ANSWER = HEADER.span("nonce", after=len(MAGIC)), ANSWER_HEAD.span("nonce")
_HEAD_AND_TAG = np.dtype([(name, f"<u{size}") for name, size in (ANSWER_HEAD.sizes | {"tag": TAG_SIZE}).items()])


def context(domain: bytes, node_id: int, epoch: int) -> bytes:
    """The start of every signed message."""
    return _CONTEXT.pack(domain, node_id, epoch)


def request(header: Header, data: bytes, node_id: int, epoch: int, key: bytes) -> bytes:
    packed = header.pack()
    return MAGIC + packed + sign(context(REQUEST_DOMAIN, node_id, epoch) + packed + data, key) + data


def stamped(stamp: int, tagged_header: bytes) -> int:
    """A stamp after one more write. It depends on every write so far, so one that was lost is never papered over."""
    return stamp ^ int.from_bytes(tagged_header[HEADER.size : TAGGED_HEADER_SIZE], "little")


def answer_message(node_id: int, epoch: int, tagged_header: bytes, stamps: bytes, status: int, body: bytes) -> bytes:
    return context(ANSWER_DOMAIN, node_id, epoch) + tagged_header + stamps + bytes([status]) + body


def request_size(data: bytes, start: int = 0) -> int:
    """The size of the tagged request that starts here."""
    return REQUEST_OVERHEAD + int(HEADER.unpack_from(data, start + len(MAGIC))[2])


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
    fields = np.frombuffer(b"".join(heads), _HEAD_AND_TAG)
    framed, body = fields["magic"] == ANSWER_MAGIC, np.frombuffer(b"".join(bodies), np.uint8)
    return Answers(framed, fields["status"], fields["nonce"], fields["node_id"], fields["tag"], body)


def width_for(bound: int) -> int:
    """The fewest bytes that hold every result in -bound..bound."""
    return bound.bit_length() // 8 + 1


def pack_results(values: NDArray[np.number[Any]], width: int) -> bytes:
    return values.astype("<i4").view(np.uint8).reshape(-1, 4)[:, :width].tobytes()


def unpack_results(body: NDArray[np.uint8], width: int) -> NDArray[np.int64]:
    wide = np.zeros((len(body) // width, 4), np.uint8)
    wide[:, 4 - width :] = body.reshape(-1, width)
    return np.asarray(wide.view("<i4").ravel() >> 8 * (4 - width), np.int64)
