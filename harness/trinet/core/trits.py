"""Balanced-ternary digits, and the two ways that trits are packed into bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.signedinteger[Any]]
Int64s = NDArray[np.int64]
Trits = NDArray[np.int8]
Bytes = NDArray[np.uint8]

ACTIVATION_DIGITS = 6


def largest(digits: int) -> int:
    """The largest magnitude that this many balanced-ternary digits hold."""
    return int(3**digits - 1) // 2


def to_digits(values: Integers, count: int) -> Trits:
    """Digit planes along a new first axis, least significant first."""
    limit = largest(count)
    if values.size and (values.min() < -limit or values.max() > limit):
        raise ValueError(f"{count} balanced-ternary digits hold -{limit}..{limit} only")
    # Adding 11...1 in base 3 turns balanced digits into ordinary ones.
    rest: Integers = np.add(values, limit, dtype=np.int16 if count < 10 else np.int64)
    planes = np.empty((count, *values.shape), np.int8)
    for plane in range(count):
        higher = rest // 3
        planes[plane] = rest - 3 * higher - 1
        rest = higher
    return planes


def from_digits(planes: Integers) -> NDArray[np.int64]:
    """Apply the powers of three along the first axis. The planes may hold any integers, such as dot products."""
    total = planes[-1].astype(np.int64)
    for plane in planes[-2::-1]:
        total = 3 * total + plane
    return np.asarray(total)


def cut(trits: Trits, size: int) -> Trits:
    """Split the last axis into chunks of `size`, padding the last chunk with zeros."""
    *leading, length = trits.shape
    chunks = -(-length // size)
    padded = np.zeros((*leading, chunks * size), np.int8)
    padded[..., :length] = trits
    return padded.reshape(*leading, chunks, size)


def pack_pairs(trits: Trits) -> Bytes:
    """Four trits a byte along the last axis, first trit lowest: +1 is code 1 and -1 is code 2."""
    codes = ((trits > 0).view(np.uint8) | (trits < 0).view(np.uint8) * np.uint8(2)).view("<u4")
    return np.asarray(codes | codes >> 6 | codes >> 12 | codes >> 18).astype(np.uint8)


def pack_fives(trits: Trits) -> Bytes:
    """Five trits a byte along the last axis, as base-3 digits with the first trit lowest: -1 is digit 2."""
    digits = (trits + 3 * (trits < 0).view(np.int8)).view(np.uint8)
    packed = digits[..., 4::5].copy()
    for place in (3, 2, 1, 0):
        packed *= 3
        packed += digits[..., place::5]
    return packed


def unpack_fives(packed: Bytes) -> Trits:
    """The inverse of `pack_fives`, for bytes below 243."""
    digits = np.arange(3**5)[:, None] // 3 ** np.arange(5) % 3
    return np.asarray(((digits + 1) % 3 - 1).astype(np.int8).take(packed, axis=0).reshape(*packed.shape[:-1], -1))
