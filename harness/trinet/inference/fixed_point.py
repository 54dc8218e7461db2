"""Integer arithmetic on rows of int64. A row's result never depends on the other rows, so batching changes no bit."""

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Integers

Int64s = NDArray[np.int64]

POWERS = np.int64(1) << np.arange(63, dtype=np.int64)
HALVES = np.concatenate([np.zeros(1, np.int64), POWERS])


def row_peaks(values: Integers) -> Int64s:
    return np.asarray(np.maximum.reduce(np.abs(values), axis=-1, keepdims=True), np.int64)


def bit_lengths(values: Int64s) -> Int64s:
    return np.asarray(POWERS.searchsorted(values, "right"), np.int64)


def require_bits(needed: int | np.int64, allowed: int, what: str) -> None:
    if needed > allowed:
        raise InputError(f"this model drives {what} to {needed} bits, and the numeric contract allows {allowed}")


def shift_down(values: Int64s, bits: int) -> Int64s:
    """Divide by 2**bits in place, rounding to nearest."""
    values += 1 << (bits - 1)
    values >>= bits
    return values


def rescale(values: Int64s, exponents: Int64s) -> Int64s:
    """Multiply each row by 2**exponent in place, rounding to nearest. The values must be below 2**62."""
    if exponents.max() > 0:
        raised = np.maximum(exponents, 0)
        lengths = bit_lengths(row_peaks(values))
        require_bits(
            (lengths + raised).max(initial=0, where=lengths * raised > 0), CONTRACT.value_bits, "an activation"
        )
        values <<= np.minimum(raised, 63)
        exponents = exponents - raised
    shifts = np.minimum(-exponents, 63)
    values += HALVES[shifts]
    values >>= shifts
    return values


def narrow(values: Int64s, bits: int) -> tuple[Int64s, Int64s]:
    """Each row shifted down just enough to lie within ±2**bits, and the shifts."""
    lengths = bit_lengths(row_peaks(values))
    require_bits(lengths.max(), CONTRACT.value_bits, "an activation")
    shifts = np.maximum(lengths - bits, 0)
    narrowed = values + HALVES[shifts]
    narrowed >>= shifts
    return narrowed, shifts


def integer_sqrt(values: Int64s) -> Int64s:
    """The floor of the square root, for values below 2**62. A float is only the first guess."""
    roots = np.sqrt(values).astype(np.int64)
    while (wrong := (values > roots * (roots + 2)).view(np.int8) - (values < roots * roots)).any():
        roots += wrong
    return roots
