"""The dot product of one burst of weights with its activations. A weight adds one, takes it away or leaves it out."""

from typing import NamedTuple

from amaranth import Module, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from trinet.core.trits import largest
from trinet.wire import v2
from trinet_rtl.lib.pipeline import delayed, registered
from trinet_rtl.lib.ternary import added, weighted

ACTIVATION = range(-largest(v2.DIGITS), largest(v2.DIGITS) + 1)
CHAIN = 4
"""Lanes that add in turn. Choosing a term then shares its adder's LUTs, which it cannot do in a tree."""


def sums_of(count: int) -> range:
    return range(ACTIVATION[0] * count - 1, ACTIVATION[-1] * count + 1)


def latency(lanes: int) -> int:
    return CHAIN + (lanes // CHAIN - 1).bit_length() + 1


class _Sum(NamedTuple):
    value: Value
    carry: Value
    """It has yet to be added."""
    terms: int


class BurstDot(wiring.Component):
    """Takes a burst at every clock, and `result` follows by `latency(lanes)` clocks."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "weights": In(2 * lanes),  # two-bit codes, none of them 3
                "activations": In(data.ArrayLayout(ACTIVATION, lanes)),  # in two's complement
                "result": Out(sums_of(lanes)),  # the dot product
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sums = [self._chain(m, first) for first in range(0, self._lanes, CHAIN)]
        while len(sums) > 1:
            sums = [_joined(m, *sums[at : at + 2]) for at in range(0, len(sums), 2)]
        m.d.comb += self.result.eq(registered(m, sums[0].value + sums[0].carry, sums_of(self._lanes)))
        return m

    def _chain(self, m: Module, first: int) -> _Sum:
        code = self.weights.word_select(first, 2)
        total, carry = registered(m, weighted(self.activations[first], code)), delayed(m, code[1], CHAIN)
        for turn in range(1, CHAIN):
            code = delayed(m, self.weights.word_select(first + turn, 2), turn)
            term = weighted(delayed(m, self.activations[first + turn], turn), code)
            total = registered(m, added(total, term, code[1]), sums_of(turn + 1))
        return _Sum(total, carry, CHAIN)


def _joined(m: Module, a: _Sum, b: _Sum | None = None) -> _Sum:
    total, count = (added(a.value, b.value, b.carry), a.terms + b.terms) if b else (a.value, a.terms)
    return _Sum(registered(m, total, sums_of(count)), registered(m, a.carry), count)
