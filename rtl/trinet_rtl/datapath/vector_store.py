"""The vectors. They arrive as ternary digits, and are kept in binary, which takes under half the logic to add."""

from amaranth import Array, Cat, Module, Mux, Shape, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet.wire.node import NodeSpec
from trinet_rtl.datapath.burst_dot import ACTIVATION
from trinet_rtl.datapath.unpack import unpack_fives
from trinet_rtl.lib.pipeline import delayed, registered
from trinet_rtl.lib.ram import READ_LATENCY, Ram

BITS = Shape.cast(ACTIVATION).width
LATENCY = 1 + READ_LATENCY


class VectorStore(wiring.Component):
    """Takes a byte at every clock. Between writes, it gives each vector's activations for one burst of weights."""

    def __init__(self, spec: NodeSpec, blocks: bool = True) -> None:
        self._spec, self._blocks, self._depth = spec, blocks, -(-spec.vector_words // spec.burst_words)
        super().__init__(
            {
                "start": In(1),  # a write begins, at `address`
                "address": In(range(spec.vector_words)),  # in words
                "byte": In(8),  # five digits
                "put": In(1),  # take `byte`
                "columns": In(data.ArrayLayout(range(self._depth), spec.vectors)),  # where each vector is read
                "activations": Out(data.ArrayLayout(BITS * spec.lanes, spec.vectors)),  # three clocks later
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, spec = Module(), self._spec
        word, whole = self._join_digits(m)
        address = Signal(range(spec.vector_words + v2.MAX_DATA), reset_less=True)
        with m.If(self.start):
            m.d.sync += address.eq(self.address)
        with m.Elif(whole):
            m.d.sync += address.eq(address + 1)
        inside, first_column = registered(m, address < spec.vector_words), registered(m, self.columns[0])
        low_bits, has_two = spec.burst_words.bit_length() - 1, spec.vectors == 2
        for index in range(spec.burst_words):
            ram = m.submodules[f"ram_{index}"] = Ram(len(word), self._depth, self._blocks, both_read=has_two)
            m.d.comb += [
                ram.write.eq(whole & inside & (address[:low_bits] == index)),
                ram.write_address.eq(
                    Mux(whole, address[low_bits:], self.columns[1]) if has_two else address[low_bits:]
                ),
                ram.write_data.eq(word),
                ram.read_address.eq(first_column),
                self.activations[0].word_select(index, len(word)).eq(ram.read_data),
            ]
            if has_two:
                m.d.comb += self.activations[1].word_select(index, len(word)).eq(ram.other_data)
        return m

    def _join_digits(self, m: Module) -> tuple[Value, Value]:
        """A word's activations go round a ring, five at a time, and gain a digit at each turn."""
        count = Signal(range(v2.VECTOR_WORD_BYTES))
        last = count == v2.VECTOR_WORD_BYTES - 1
        with m.If(self.start | (self.put & last)):
            m.d.sync += count.eq(0)
        with m.Elif(self.put):
            m.d.sync += count.eq(count + 1)
        codes, digit = unpack_fives(m, self.byte), count[2:]
        plus, minus = (
            registered(m, Array(sign * 3**place for place in range(v2.DIGITS))[digit], ACTIVATION) for sign in (1, -1)
        )
        terms = [registered(m, Mux(codes[at], plus, Mux(codes[at + 1], minus, 0))) for at in range(0, len(codes), 2)]
        adds, is_first = delayed(m, self.put, 2, reset=True), delayed(m, digit == 0, 2)
        ring = Signal(BITS * v2.WORD_TRITS, reset_less=True)
        with m.If(adds):
            sums = ((term + Mux(is_first, 0, ring.word_select(at, BITS)))[:BITS] for at, term in enumerate(terms))
            m.d.sync += ring.eq(Cat(ring[BITS * len(terms) :], *sums))
        return ring, delayed(m, self.put & last, 3, reset=True)
