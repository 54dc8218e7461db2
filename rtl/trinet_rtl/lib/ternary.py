"""Arithmetic on trits in the two-bit code: 1 is +1, 2 is -1, and 0 and 3 are zero. None of it multiplies."""

from collections.abc import Sequence

from amaranth import Cat, Value


def product(a: Value, b: Value) -> Value:
    """A signed two-bit number."""
    nonzero = a.xor() & b.xor()
    return Cat(nonzero, nonzero & (a[1] ^ b[1])).as_signed()


def products(a: Value, b: Value) -> list[Value]:
    return [product(a[at : at + 2], b[at : at + 2]) for at in range(0, len(a), 2)]


def total(terms: Sequence[Value]) -> Value:
    """A balanced tree of adders."""
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:]) if half else terms[0]


def weighted(value: Value, code: Value) -> Value:
    """`value` times a trit whose code is not 3, less the code's top bit, which an adder then takes as its carry."""
    bits = value.as_unsigned()
    return ((bits & code[0].replicate(len(bits))) | (~bits & code[1].replicate(len(bits)))).as_signed()


def added(a: Value, b: Value, carry: Value) -> Value:
    """Of two signed numbers and a bit, on one carry chain."""
    return (Cat(carry, a).as_signed() + Cat(carry, b).as_signed())[1:].as_signed()


def scaled(value: Value, factor: int) -> Value:
    """`value` times a constant, as shifts and adds."""
    return total([value.shift_left(bit) for bit in range(factor.bit_length()) if factor >> bit & 1])
