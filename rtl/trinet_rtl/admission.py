"""Decides whether a version 2 request is authentic, fresh and in range, and keeps the state that tags cover."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet.wire.common import Op
from trinet.wire.node import VECTOR_WORDS
from trinet_rtl.pipeline import registered
from trinet_rtl.steps import Target

HEADER = data.StructLayout({"op": 8, "nonce": 64, "length": 16, "address": 32, "words": 16, "rows": 8, "width": 8})


class Admission(wiring.Component):
    """Put a header, the tag that it claims, and the computed tag to compare. `admitted` follows by one clock."""

    byte: In(8)
    put: In(len(Target))
    keyed: In(1)
    header: Out(HEADER)
    claim: Out(64)
    admitted: Out(1)
    valid: Out(1)
    epoch: Out(64)
    last_nonce: Out(64)
    weights_stamp: Out(64)
    vector_stamp: Out(64)

    def __init__(self, weight_words: int) -> None:
        self._weight_words = weight_words
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        header, put, differs = self.header, self.put, Signal()
        with m.If(put[Target.HEADER]):
            m.d.sync += [header.eq(Cat(header.as_value()[8:], self.byte)), differs.eq(0)]
        with m.If(put[Target.CLAIM] | put[Target.COMPARE]):
            m.d.sync += self.claim.eq(Cat(self.claim[8:], self.byte))
        with m.If(put[Target.COMPARE] & (self.byte != self.claim[:8])):
            m.d.sync += differs.eq(1)
        fresh = registered(m, header.nonce > self.last_nonce)
        m.d.comb += self.admitted.eq(self.keyed & fresh & ~differs)

        is_op = {op: registered(m, header.op == op) for op in (Op.LOAD, Op.VECTOR, Op.MULTIPLY, Op.DIGEST)}
        inside, has_words = registered(m, header.address < self._weight_words), registered(m, header.words != 0)
        fits = (
            (header.words <= VECTOR_WORDS) & (header.rows != 0) & (header.width != 0) & (header.width <= v2.MAX_WIDTH)
        )
        m.d.sync += self.valid.eq(
            (is_op[Op.LOAD] & inside)
            | (is_op[Op.VECTOR] & registered(m, header.address < VECTOR_WORDS))
            | (is_op[Op.MULTIPLY] & inside & has_words & registered(m, fits))
            | (is_op[Op.DIGEST] & inside & has_words)
        )

        with m.If(put[Target.ACCEPT]):
            m.d.sync += self.last_nonce.eq(header.nonce)
        for op, stamp in (Op.LOAD, self.weights_stamp), (Op.VECTOR, self.vector_stamp):
            with m.If(put[Target.START] & is_op[op]):
                m.d.sync += stamp.eq(stamp ^ self.claim)

        # The epoch is SETKEY's nonce and the moment that it came, so no request outlives a reset.
        clock = Signal(32, reset_less=True)
        m.d.sync += clock.eq(clock + 1)
        with m.If(put[Target.EPOCH]):
            m.d.sync += self.epoch.eq(Cat(self.epoch[8:32], self.byte, clock))
        return m
