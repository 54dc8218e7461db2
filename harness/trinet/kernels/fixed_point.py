"""The shifts of docs/numeric-contract.md, on one token's values and in place."""

from trinet.core.jit import kernel
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Int64s
from trinet.kernels.instructions import bit_length

FRACTION_BITS, VALUE_BITS = CONTRACT.fraction_bits, CONTRACT.value_bits


@kernel
def shift(value: int, exponent: int) -> int:
    """`value * 2**exponent`, to nearest. The value must be below 2**62."""
    up, down = min(max(exponent, 0), 63), min(max(-exponent, 0), 63)
    return (value << up) + (1 << down - 1 if down else 0) >> down


@kernel
def peak(values: Int64s) -> int:
    largest = 0
    for index in range(len(values)):
        largest = max(largest, abs(values[index]))
    return largest


@kernel
def rescale(values: Int64s, exponent: int) -> int:
    """Shift every value. Gives the bits that the largest then needs, if it has grown, and otherwise 0."""
    length = bit_length(peak(values)) if exponent > 0 else 0
    for index in range(len(values)):
        values[index] = shift(values[index], exponent)
    return length + exponent if length else 0


@kernel
def narrow(values: Int64s, bits: int) -> int:
    """Shift the values down just enough to lie within ±2**bits, and give that shift."""
    excess = max(bit_length(peak(values)) - bits, 0)
    if excess:
        rescale(values, -excess)
    return excess


@kernel
def copy(source: Int64s, into: Int64s) -> None:
    for index in range(len(source)):
        into[index] = source[index]


@kernel
def integer_sqrt(value: int) -> int:
    """Rounded down, for a value below 2**62. A float is only the first guess."""
    root = int(value**0.5)
    while root * root > value:
        root -= 1
    while root * (root + 2) < value:
        root += 1
    return root
