"""Decides whether a version 2 request is authentic, fresh and in range, and keeps the state that tags cover."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet.wire.common import Op
from trinet.wire.node import NodeSpec
from trinet_rtl.control.steps import Target
from trinet_rtl.lib.layouts import struct_of
from trinet_rtl.lib.pipeline import registered

HEADER = struct_of(v2.HEADER)


class Admission(wiring.Component):
    """Put a header, the tag that came with it, and then the computed tag. `admitted` follows by one clock."""

    byte: In(8)  # the value that a put takes
    put: In(len(Target))  # a strobe for each `Target`
    keyed: In(1)  # the node has its key
    header: Out(HEADER)  # of the request in hand
    tag: Out(64)  # the request's, until a digest takes its place
    admitted: Out(1)  # the tag is right and the nonce is fresh
    valid: Out(1)  # the opcode is known and its fields are in range
    epoch: Out(64)  # changes with each SETKEY that is accepted
    last_nonce: Out(64)  # of the latest admitted request
    weights_stamp: Out(64)  # the XOR of the tags of every LOAD
    vector_stamp: Out(64)  # and of every VECTOR

    def __init__(self, spec: NodeSpec) -> None:
        self._weight_words, self._vector_words = spec.weight_words, spec.vector_words
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        header = self.header
        put = self.put
        differs = Signal()
        with m.If(put[Target.HEADER]):
            m.d.sync += [header.eq(Cat(header.as_value()[8:], self.byte)), differs.eq(0)]
        with m.If(put[Target.TAG] | put[Target.COMPARE]):
            m.d.sync += self.tag.eq(Cat(self.tag[8:], self.byte))
        with m.If(put[Target.COMPARE] & (self.byte != self.tag[:8])):
            m.d.sync += differs.eq(1)
        fresh = registered(m, header.nonce > self.last_nonce)
        # A datagram has passed no parser, so its length is checked here.
        short_enough = registered(m, header.length <= v2.MAX_DATA)
        m.d.comb += self.admitted.eq(self.keyed & fresh & short_enough & ~differs)

        is_op = {op: registered(m, header.op == op) for op in (Op.LOAD, Op.VECTOR, Op.MULTIPLY, Op.DIGEST)}
        inside = registered(m, header.address < self._weight_words)
        has_words = registered(m, header.words != 0)
        has_results = (header.rows != 0) & (header.width != 0) & (header.width <= v2.MAX_WIDTH)
        fits = (header.words <= self._vector_words) & has_results
        m.d.sync += self.valid.eq(
            (is_op[Op.LOAD] & inside)
            | (is_op[Op.VECTOR] & registered(m, header.address < self._vector_words))
            | (is_op[Op.MULTIPLY] & inside & has_words & registered(m, fits))
            | (is_op[Op.DIGEST] & inside & has_words)
            | (header.op == Op.DETAILS)
        )

        with m.If(put[Target.ACCEPT]):
            m.d.sync += self.last_nonce.eq(header.nonce)
        for op, stamp in (Op.LOAD, self.weights_stamp), (Op.VECTOR, self.vector_stamp):
            with m.If(put[Target.START] & is_op[op]):
                m.d.sync += stamp.eq(stamp ^ self.tag)

        # The epoch is SETKEY's nonce and the moment that it came, so no request outlives a reset.
        clock = Signal(32, reset_less=True)
        m.d.sync += clock.eq(clock + 1)
        with m.If(put[Target.EPOCH]):
            m.d.sync += self.epoch.eq(Cat(self.epoch[8:32], self.byte, clock))
        return m
