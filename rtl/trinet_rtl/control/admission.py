"""Decides whether a version 2 request is authentic, fresh and in range, and keeps the state that tags cover."""

from amaranth import Array, Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2, v3
from trinet.wire.common import Op
from trinet.wire.node import NodeSpec
from trinet_rtl.control.steps import Target
from trinet_rtl.lib.layouts import struct_of
from trinet_rtl.lib.pipeline import registered

HEADER, SHAPE = struct_of(v2.HEADER), struct_of(v3.SHAPE)


class Admission(wiring.Component):
    """Put a header, the tag that came with it, and then the computed tag. `admitted` follows by one clock."""

    byte: In(8)  # the value that a put takes
    put: In(len(Target))  # a strobe for each `Target`
    keyed: In(1)  # the node has its key
    opened: In(1, init=1)  # the weights' memory may be used
    header: Out(HEADER)  # of the request in hand
    operands: Out(SHAPE)  # the first bytes of its data, in version 3
    tag: Out(64)  # the request's, until a digest takes its place
    admitted: Out(1)  # the tag is right and the nonce is fresh
    valid: Out(1)  # the opcode is known and its fields are in range
    epoch: Out(64)  # changes with each SETKEY that is accepted
    last_nonce: Out(64)  # of the latest admitted request
    weights_stamp: Out(64)  # the XOR of the tags of every LOAD, SETUP and TEST
    vector_stamp: Out(64)  # and of every VECTOR

    def __init__(self, spec: NodeSpec) -> None:
        self._spec = spec
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        header = self.header
        put = self.put
        differs = Signal()
        with m.If(put[Target.HEADER]):
            m.d.sync += [header.eq(Cat(header.as_value()[8:], self.byte)), differs.eq(0)]
        with m.If(put[Target.OPERANDS]):
            m.d.sync += self.operands.eq(Cat(self.operands.as_value()[8:], self.byte))
        with m.If(put[Target.TAG] | put[Target.COMPARE]):
            m.d.sync += self.tag.eq(Cat(self.tag[8:], self.byte))
        with m.If(put[Target.COMPARE] & (self.byte != self.tag[:8])):
            m.d.sync += differs.eq(1)
        fresh = registered(m, header.nonce > self.last_nonce)
        # A datagram has passed no parser, so its length is checked here.
        short_enough = registered(m, header.length <= v2.MAX_DATA)
        m.d.comb += self.admitted.eq(self.keyed & fresh & short_enough & ~differs)

        ranges = self._ranges(m)
        is_op = {op: registered(m, header.op == op) for op in ranges}
        m.d.sync += self.valid.eq(Cat(Cat(is_op[op], *tests).all() for op, tests in ranges.items()).any())

        with m.If(put[Target.ACCEPT]):
            m.d.sync += self.last_nonce.eq(header.nonce)
        for ops, stamp in ((Op.LOAD, Op.SETUP, Op.TEST), self.weights_stamp), ((Op.VECTOR,), self.vector_stamp):
            with m.If(put[Target.START] & Cat(is_op[op] for op in ops if op in is_op).any()):
                m.d.sync += stamp.eq(stamp ^ self.tag)

        # The epoch is SETKEY's nonce and the moment that it came, so no request outlives a reset.
        clock = Signal(32, reset_less=True)
        m.d.sync += clock.eq(clock + 1)
        with m.If(put[Target.EPOCH]):
            m.d.sync += self.epoch.eq(Cat(self.epoch[8:32], self.byte, clock))
        return m

    def _ranges(self, m: Module) -> dict[Op, list[Value]]:
        """All that must hold for each operation."""
        spec, header, shape = self._spec, self.header, self.operands
        burst_bits = spec.burst_words.bit_length() - 1
        inside = registered(m, (header.address < spec.weight_words) & (header.address[:burst_bits] == 0))
        has_words = registered(m, header.words != 0)
        ranges = {
            Op.LOAD: [inside, self.opened],
            Op.VECTOR: [registered(m, header.address < spec.vector_words)],
            Op.MULTIPLY: [inside, self.opened, has_words],
            Op.DIGEST: [inside, self.opened, has_words],
            Op.DETAILS: [],
        }
        if not spec.dram_bits:
            fits = (header.words <= spec.vector_words) & (header.rows != 0) & _counts_to(header.width, v2.MAX_WIDTH)
            ranges[Op.MULTIPLY].append(registered(m, fits))
            return ranges
        # A node has one vector or two, so a shift multiplies by their number.
        pair = shape.vectors[1]
        most = Array(v3.most_results(bits) if bits else 0 for bits in range(64))[header.width[:6]]
        has_operands = registered(m, header.length == v3.SHAPE.size)
        tests = (
            header.words[:burst_bits] == 0,
            header.words << pair <= spec.vector_words,
            _counts_to(header.width, v3.MOST_BITS),
            _counts_to(shape.planes, v3.MOST_PLANES),
            _counts_to(shape.vectors, spec.vectors),
            (shape.rows != 0) & (shape.rows << pair <= registered(m, most)),
        )
        ranges[Op.MULTIPLY] += [has_operands, *(registered(m, test) for test in tests)]
        return ranges | {Op.SETUP: [], Op.TEST: [inside, has_words, has_operands]}


def _counts_to(value: Value, most: int) -> Value:
    return (value != 0) & (value <= most)
