"""The dot product of one word of weights with twenty activations, through their six planes of ternary digits."""

import math

from amaranth import Cat, Module, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from trinet.core.trits import largest
from trinet.wire import v2
from trinet_rtl.lib.pipeline import registered
from trinet_rtl.lib.ternary import products, scaled, total

PLANE_BITS = 2 * v2.WORD_TRITS
GROUPS = (3, 2, 2, 2)
"""How many terms each stage of a plane's adder tree joins."""
LATENCY = len(GROUPS) + 4
_CODES = [sum(byte // 3**place % 3 << 2 * place for place in range(5)) for byte in range(256)]


def unpack_fives(m: Module, packed: Value) -> Value:
    """Bytes of five trits, as two-bit codes one clock later."""
    table = Memory(shape=10, depth=256, init=_CODES, attrs={"rom_style": "logic"})
    m.submodules += table
    ports = [table.read_port() for _ in range(len(packed) // 8)]
    m.d.comb += [port.addr.eq(packed.word_select(index, 8)) for index, port in enumerate(ports)]
    return Cat(port.data for port in ports)


def _within(bound: int) -> range:
    return range(-bound, bound + 1)


class WordDot(wiring.Component):
    """Takes a word every clock. Both inputs are two-bit codes, and `result` follows them by `LATENCY` clocks."""

    weights: In(PLANE_BITS)  # twenty trits
    planes: In(v2.DIGITS * PLANE_BITS)  # the activations' digits, the least significant plane first
    result: Out(_within(v2.WORD_TRITS * largest(v2.DIGITS)))  # the dot product

    def __init__(self) -> None:
        if math.prod(GROUPS) < v2.WORD_TRITS or v2.DIGITS != 6:
            raise ValueError(f"the adder trees take six planes of at most {math.prod(GROUPS)} trits")
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sums = [self._plane_sum(m, self.planes.word_select(plane, PLANE_BITS)) for plane in range(v2.DIGITS)]

        def joined(low: Value, high: Value, low_digits: int, digits: int) -> Value:
            return registered(m, low + scaled(high, 3**low_digits), _within(v2.WORD_TRITS * largest(digits)))

        pairs = [joined(sums[plane], sums[plane + 1], 1, 2) for plane in range(0, v2.DIGITS, 2)]
        upper = joined(pairs[1], pairs[2], 2, 4)
        m.d.comb += self.result.eq(joined(registered(m, pairs[0]), upper, 2, 6))
        return m

    def _plane_sum(self, m: Module, plane: Value) -> Value:
        terms, bound = [registered(m, term) for term in products(self.weights, plane)], 1
        for group in GROUPS:
            bound = min(bound * group, v2.WORD_TRITS)
            terms = [registered(m, total(terms[at : at + group]), _within(bound)) for at in range(0, len(terms), group)]
        return terms[0]
