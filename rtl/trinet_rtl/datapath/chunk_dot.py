"""Version 1's dot product of 32 trits."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v1
from trinet_rtl.lib.ternary import products, total


class ChunkDot(wiring.Component):
    """Put eight bytes of weights, then eight of an operand; `result` is right two clocks after the last.

    Taking the result clears it and keeps the weights, so the next operand can follow. A mask, put after the weights,
    zeroes the results whose bits are clear.
    """

    byte: In(8)  # four trits, or the mask
    put_weights: In(1)  # take `byte` as weights
    put_mask: In(1)  # take it as DOT6's mask of planes
    put_operand: In(1)  # multiply it by the next four weights
    result: Out(stream.Signature(8, always_valid=True))  # the sum so far, in two's complement

    def elaborate(self, platform: object) -> Module:
        m = Module()
        weights = Signal(8 * v1.CHUNK_BYTES, reset_less=True)
        mask = Signal(v1.PLANES)
        term = Signal(signed(4))
        sum_ = Signal(signed(7))
        with m.If(self.put_weights | self.put_operand):
            m.d.sync += weights.eq(Cat(weights[8:], Mux(self.put_weights, self.byte, weights[:8])))
        m.d.sync += term.eq(Mux(self.put_operand & mask[0], total(products(weights[:8], self.byte)), 0))
        m.d.sync += sum_.eq(Mux(self.result.ready, 0, sum_ + term))
        with m.If(self.put_weights):
            m.d.sync += mask.eq(1)
        with m.Elif(self.put_mask):
            m.d.sync += mask.eq(self.byte)
        with m.Elif(self.result.ready):
            m.d.sync += mask.eq(mask >> 1)
        m.d.comb += self.result.payload.eq(sum_)
        return m
