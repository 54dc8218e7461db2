"""What both versions of the protocol share."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from siphash24 import siphash24

MAGIC = b"\xaa\x55"
KEY_SIZE = 16
TAG_SIZE = 8
ZERO_KEY = bytes(KEY_SIZE)
DEFAULT_NODE_ID = 0x5452494E
FLUSH = bytes(1056)
"""Longer than any request, so it leaves any node's parser idle."""


class Op(IntEnum):
    MAC32 = 0x01
    SETKEY = 0x02
    SETX = 0x03
    DOT6 = 0x04
    INFO = 0x10
    LOAD = 0x11
    VECTOR = 0x12
    MULTIPLY = 0x13
    DIGEST = 0x14
    DETAILS = 0x15
    SETUP = 0x16
    TEST = 0x17


class Status(IntEnum):
    OK = 0x01
    KEY_SET = 0x02
    KEY_LOCKED = 0x03
    NO_KEY = 0x04
    REFUSED = 0x05


@dataclass(frozen=True)
class Answers:
    """The fields of consecutive answers as they arrived, one element an answer. Nothing here has been checked."""

    framed: NDArray[np.bool_]
    status: NDArray[np.uint8]
    nonce: NDArray[np.uint32] | NDArray[np.uint64]
    node_id: NDArray[np.uint32]
    tag: NDArray[np.uint64]
    body: NDArray[np.uint8]
    """Every answer's result bytes, joined."""


def sign(message: bytes, key: bytes) -> bytes:
    _check_size(key)
    return bytes(siphash24(message, key=key).digest())


def sign_all(messages: Iterable[bytes], key: bytes) -> NDArray[np.uint64]:
    _check_size(key)
    return np.frombuffer(b"".join([siphash24(message, key=key).digest() for message in messages]), "<u8")


def _check_size(key: bytes) -> None:
    # siphash24 would pad a short key with zeros.
    if len(key) != KEY_SIZE:
        raise ValueError(f"a key is {KEY_SIZE} bytes")
