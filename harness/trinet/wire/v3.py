"""Version 3: what docs/protocol-v3.md changes in version 2, for a node with DRAM."""

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trinet.wire import v2
from trinet.wire.common import Op
from trinet.wire.v2 import U8, U16, U32, U64, WireLayout

VERSION = 3
WEIGHT_WRITES = frozenset((Op.LOAD, Op.SETUP, Op.TEST))
"""The operations that change the weights stamp. Version 2 has only the first."""
MOST_BITS, MOST_PLANES = 40, 7
MOST_RESULT_BYTES = 1472 - v2.ANSWER_OVERHEAD - 1
"""What a datagram holds, less the byte that says whether a result overflowed."""
DIGEST_PADDING = bytes(3)
"""It follows the header, so that the memory's words are whole words of the message too."""
TRANSFERS_A_BURST = 8
PAUSE_CLOCKS = 256
_WRITE = struct.Struct("<HBB")


class BlockShape(NamedTuple):
    """MULTIPLY's data."""

    rows: U16
    planes: U8
    vectors: U8


class MemoryState(NamedTuple):
    """The body of the answers to SETUP and TEST."""

    dram_words: U32
    wrong_bits: U32
    notes: U64

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        return cls(*MEMORY_STATE.unpack(body))


SHAPE, MEMORY_STATE = map(WireLayout, (BlockShape, MemoryState))


class Register(IntEnum):
    """What SETUP can write. Those below OPEN are LiteDRAM's own."""

    CONTROL = 0
    COMMAND = 1
    ISSUE = 2
    ADDRESS = 3
    BANK = 4
    PHY_RESET = 5
    LANES = 6
    TAP_RESET = 7
    TAP_STEP = 8
    SLIP_RESET = 9
    SLIP_STEP = 10
    OPEN = 16
    NOTES = 20  # and the next three


class PatternMode(IntFlag):
    """TEST's `rows`."""

    CHECK = 0
    WRITE = 1
    INVERTED = 2


class RegisterWrite(NamedTuple):
    register: int
    value: int = 1
    pause: int = 0
    """After it, in units of `PAUSE_CLOCKS`."""


def setup_data(writes: Iterable[RegisterWrite]) -> bytes:
    return b"".join(_WRITE.pack(value, register, pause) for register, value, pause in writes)


def read_setup(data: bytes) -> list[RegisterWrite]:
    words = _WRITE.iter_unpack(data[: len(data) // _WRITE.size * _WRITE.size])
    return [RegisterWrite(register, value, pause) for value, register, pause in words]


def bits_for(bound: int) -> int:
    """The fewest that hold every result in -bound..bound."""
    return bound.bit_length() + 1


def most_results(bits: int) -> int:
    return 8 * MOST_RESULT_BYTES // bits


def body_size(results: int, bits: int) -> int:
    return -(-results * bits // 8) + 1


def answer_size(header: v2.Header, data: bytes) -> int:
    """If the node does not refuse the request."""
    if header.op == Op.MULTIPLY:
        rows, _, vectors = SHAPE.unpack(data)
        return v2.ANSWER_OVERHEAD + body_size(rows * vectors, header.width)
    return v2.ANSWER_OVERHEAD + MEMORY_STATE.size if header.op in (Op.SETUP, Op.TEST) else header.answer_size


def pack_results(values: NDArray[np.signedinteger[Any]], bits: int) -> bytes:
    """One answer's body."""
    wide = values.astype("<i8").reshape(-1, 1)
    cut = np.unpackbits(wide.view(np.uint8), axis=1, count=bits, bitorder="little")
    overflowed = wide.max() >= 1 << bits - 1 or wide.min() < -(1 << bits - 1)
    return np.packbits(cut, bitorder="little").tobytes() + bytes([int(overflowed)])


def unpack_results(bodies: bytes, counts: Sequence[int], bits: int) -> tuple[NDArray[np.int64], list[int]]:
    """The results of several answers, and each one's bits after its results, which are 0 unless it overflowed."""
    shifts, rests, start, before = [], [], 0, 0
    for count in counts:
        shifts.append(8 * start - before * bits)
        end, used = start + body_size(count, bits), count * bits
        rests.append(int.from_bytes(bodies[start + used // 8 : end], "little") >> used % 8)
        start, before = end, before + count
    places = np.arange(0, before * bits, bits) + np.repeat(shifts, counts)
    words = np.ndarray(len(bodies), "<i8", bodies + bytes(8), strides=(1,))[places >> 3]
    return (words << 64 - bits - (places & 7)) >> 64 - bits, rests
