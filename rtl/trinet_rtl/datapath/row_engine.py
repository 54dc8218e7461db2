"""Version 2's datapath: the weights, the vector, and whole rows of their products."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet.wire.node import NodeSpec
from trinet_rtl.datapath import word_dot
from trinet_rtl.datapath.word_dot import PLANE_BITS, WordDot, unpack_fives
from trinet_rtl.lib.pipeline import delayed
from trinet_rtl.lib.ram import READ_LATENCY, Ram
from trinet_rtl.memory import weight_memory
from trinet_rtl.memory.weight_memory import ADDRESS_BITS, WORD_BITS, WeightMemory

ROWS_IN_FLIGHT = 4


class RowEngine(wiring.Component):
    """Raise `start` with one of the four operations, whose inputs must then hold still.

    LOAD and VECTOR take bytes through `put`, at least three clocks apart. MULTIPLY reads a word a clock and gives
    `width` bytes a row. DIGEST gives the words themselves. Both pause while `results` is not taken.
    """

    start: In(1)  # begin the operation
    is_load: In(1)  # it writes weights
    is_vector: In(1)  # it writes the vector
    is_multiply: In(1)  # it multiplies rows by the vector
    is_digest: In(1)  # it reads weights back
    address: In(ADDRESS_BITS)  # the first word
    words: In(16)  # in a row, or in the digest
    rows: In(8)  # how many to multiply
    width: In(2)  # bytes a result
    byte: In(8)  # the data to write
    put: In(1)  # take `byte`
    results: Out(stream.Signature(8))  # least significant byte first
    results_last: Out(1)  # the byte on offer is the operation's last

    def __init__(self, spec: NodeSpec, blocks: bool = True) -> None:
        if spec.lanes != v2.WORD_TRITS:
            raise ValueError(f"this datapath multiplies one word a clock, which is {v2.WORD_TRITS} lanes")
        self._columns = spec.vector_words
        self._weights = WeightMemory(spec.weight_words, blocks)
        self._vector = Ram(v2.DIGITS * PLANE_BITS, spec.vector_words, blocks)
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.weights, m.submodules.vector = weights, vector = self._weights, self._vector
        word_whole = self._assemble_words(m)
        reading = Signal()
        row_done = Signal()
        address = Signal(ADDRESS_BITS, reset_less=True)
        with m.If(self.start):
            m.d.sync += address.eq(self.address)
        with m.Elif(word_whole | reading):
            m.d.sync += address.eq(address + 1)
        m.d.comb += [
            weights.enable.eq(reading | (word_whole & self.is_load)),
            weights.write.eq(self.is_load),
            weights.address.eq(address),
            vector.write.eq(word_whole & self.is_vector & (address < self._columns)),
            vector.write_address.eq(address),
        ]
        column, row_ends, last_row = self._walk_rows(m, reading, row_done)
        m.submodules.finished = finished = SyncFIFO(width=WORD_BITS, depth=ROWS_IN_FLIGHT)
        self._sum_rows(m, reading, column, row_ends, finished)
        self._emit(m, finished, row_done, last_row)
        return m

    def _assemble_words(self, m: Module) -> Signal:
        """Collect bytes as the data of both memories' write ports. The signal says that a word is whole."""
        packed = Signal(WORD_BITS, reset_less=True)
        planes = Signal(len(self._vector.write_data), reset_less=True)
        codes, put_codes = unpack_fives(m, self.byte), delayed(m, self.put, 1, reset=True)
        count = Signal(range(v2.VECTOR_WORD_BYTES))
        whole = Signal()
        with m.If(self.put):
            m.d.sync += packed.eq(Cat(packed[8:], self.byte))
        m.d.sync += whole.eq(0)
        with m.If(self.start):
            m.d.sync += count.eq(0)
        with m.Elif(put_codes):
            m.d.sync += [planes.eq(Cat(planes[len(codes) :], codes)), count.eq(count + 1)]
            with m.If(count == Mux(self.is_load, v2.WORD_BYTES - 1, v2.VECTOR_WORD_BYTES - 1)):
                m.d.sync += [count.eq(0), whole.eq(self.is_load | self.is_vector)]
        m.d.comb += [self._weights.write_data.eq(packed), self._vector.write_data.eq(planes)]
        return whole

    def _walk_rows(self, m: Module, reading: Signal, row_done: Signal) -> tuple[Signal, Signal, Value]:
        """Read row after row, but start none whose result would have no room. A digest's rows are single words."""
        column = Signal(range(self._columns))
        last_column = Signal(range(self._columns))
        unstarted = Signal(16)
        in_flight = Signal(range(ROWS_IN_FLIGHT + 1))
        row_ends = Signal()
        any_unstarted = Signal()
        starts = Signal()
        m.d.comb += [
            row_ends.eq(reading & (column == last_column)),
            starts.eq((~reading | row_ends) & any_unstarted & (in_flight != ROWS_IN_FLIGHT)),
        ]
        m.d.sync += [
            reading.eq(starts | (reading & ~row_ends)),
            column.eq(Mux(reading & ~row_ends, column + 1, 0)),
            in_flight.eq(in_flight + starts - row_done),
        ]
        with m.If(self.start):
            m.d.sync += [
                unstarted.eq(Mux(self.is_digest, self.words, self.rows)),
                any_unstarted.eq(self.is_digest | self.is_multiply),
                last_column.eq(Mux(self.is_digest, 0, self.words - 1)),
            ]
        with m.Elif(starts):
            m.d.sync += [unstarted.eq(unstarted - 1), any_unstarted.eq(unstarted != 1)]
        return column, row_ends, ~any_unstarted & (in_flight == 1)

    def _sum_rows(self, m: Module, reading: Signal, column: Signal, row_ends: Signal, finished: SyncFIFO) -> None:
        m.submodules.dot = dot = WordDot()
        to_codes = weight_memory.LATENCY + 1
        m.d.comb += [
            dot.weights.eq(unpack_fives(m, self._weights.read_data)),
            self._vector.read_address.eq(delayed(m, column, to_codes - READ_LATENCY)),
            dot.planes.eq(self._vector.read_data),
        ]
        word_read = delayed(m, Cat(reading, row_ends), weight_memory.LATENCY, reset=True)
        term_valid, term_last = delayed(m, word_read, 1 + word_dot.LATENCY, reset=True)
        row_sum = Signal(signed(8 * v2.MAX_WIDTH))
        summed = Signal()
        m.d.sync += [
            summed.eq(term_last & self.is_multiply),
            row_sum.eq(Mux(summed, 0, row_sum) + Mux(term_valid & self.is_multiply, dot.result, 0)),
        ]
        m.d.comb += [
            finished.w_en.eq(summed | (word_read[0] & self.is_digest)),
            finished.w_data.eq(Mux(self.is_digest, self._weights.read_data, row_sum)),
        ]

    def _emit(self, m: Module, finished: SyncFIFO, row_done: Signal, last_row: Value) -> None:
        word = Signal(WORD_BITS, reset_less=True)
        left = Signal(range(v2.WORD_BYTES + 1))
        m.d.comb += [self.results.payload.eq(word), self.results_last.eq((left == 1) & last_row)]
        m.d.sync += row_done.eq(0)
        with m.If(~self.results.valid):
            m.d.comb += finished.r_en.eq(1)
            m.d.sync += [
                self.results.valid.eq(finished.r_rdy),
                word.eq(finished.r_data),
                left.eq(Mux(self.is_digest, v2.WORD_BYTES, self.width)),
            ]
        with m.Elif(self.results.ready):
            m.d.sync += [word.eq(word[8:]), left.eq(left - 1)]
            with m.If(left == 1):
                m.d.sync += [self.results.valid.eq(0), row_done.eq(1)]
