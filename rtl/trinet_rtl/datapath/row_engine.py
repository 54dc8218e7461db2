"""The resident datapath, for block RAM and DRAM alike: weights stream in, and whole rows of products come out."""

from amaranth import Cat, Module, Mux, Shape, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2, v3
from trinet.wire.node import NodeSpec
from trinet_rtl.datapath import burst_dot, vector_store
from trinet_rtl.datapath.burst_dot import BurstDot, sums_of
from trinet_rtl.datapath.plane_joiner import PlaneJoiner
from trinet_rtl.datapath.result_packer import ResultPacker
from trinet_rtl.datapath.unpack import unpack_fives
from trinet_rtl.datapath.vector_store import VectorStore
from trinet_rtl.lib.fifo import WordFifo
from trinet_rtl.lib.pipeline import delayed, registered
from trinet_rtl.memory.pattern import Pattern
from trinet_rtl.memory.port import WORD_BITS, memory_port
from trinet_rtl.memory.weight_stream import MOST_OWED, WeightStream

PORTS = {
    "start": In(1),  # begin the operation
    "is_load": In(1),  # it writes weights
    "is_vector": In(1),  # it writes the vector
    "is_multiply": In(1),  # it multiplies rows by vectors
    "is_digest": In(1),  # it reads weights back
    "address": In(32),  # the first word
    "words": In(16),  # in a row or in the digest; or the bursts to test
    "rows": In(16),  # how many to multiply
    "bits": In(6),  # of a result
    "data": In(stream.Signature(8)),  # to write; any other operation drops it
    "results": Out(stream.Signature(8)),  # in version 2, also a digest's bytes
    "results_last": Out(1),  # the byte on offer is the operation's last
    "idle": Out(1),  # the memory's part in the operation is over
}
VERSION_3_PORTS = {
    "planes": In(3),  # of a row
    "vectors": In(2),  # how many meet each row
    "digested": Out(stream.Signature(WORD_BITS)),  # a digest's words
    "is_test": In(1),  # the operation writes or checks a pattern
    "mode": In(2),  # a `PatternMode`
    "seed": In(WORD_BITS),  # the pattern's
    "wrong_bits": Out(32),  # the data pins that the latest check found wrong
}


class RowEngine(wiring.Component):
    """Raise `start` with an operation whose inputs have held for three clocks, and go on holding.

    Nothing between the memory and the queue of sums can wait, so the memory is asked only for what that has room for.
    """

    def __init__(self, spec: NodeSpec, blocks: bool = True) -> None:
        self._spec, self._blocks, self._version_3 = spec, blocks, bool(spec.dram_bits)
        self._sum_bits = Shape.cast(sums_of(spec.vector_words * v2.WORD_TRITS)).width
        memory = {"memory": Out(memory_port(spec.burst_words))}
        super().__init__(PORTS | memory | (VERSION_3_PORTS if self._version_3 else {}))

    def elaborate(self, platform: object) -> Module:
        m, spec = Module(), self._spec
        m.submodules.weights = weights = WeightStream(spec.burst_words)
        m.submodules.vector = vector = VectorStore(spec, self._blocks)
        m.submodules.sums = sums = WordFifo(max(self._sum_bits * spec.vectors, WORD_BITS), 2 * MOST_OWED, self._blocks)
        wiring.connect(m, weights.memory, wiring.flipped(self.memory))
        bursts = self.words[spec.burst_words.bit_length() - 1 :]
        m.d.sync += [
            weights.sweep.rows.eq(Mux(self.is_multiply, self.rows, self.words)),
            weights.sweep.planes.eq(Mux(self.is_multiply, self.planes, 1) if self._version_3 else 1),
            weights.sweep.bursts.eq(Mux(self.is_multiply, bursts, 1)),
            weights.sweep.by_word.eq(self.is_digest),
        ]
        m.d.comb += [
            *(block.start.eq(self.start) for block in (weights, vector)),
            *(block.address.eq(self.address) for block in (weights, vector)),
            weights.sweeps.eq(self.is_multiply | self.is_digest),
            weights.used.eq(sums.reading.valid & sums.reading.ready),
            weights.data.payload.eq(self.data.payload),
            weights.data.valid.eq(self.data.valid & self.is_load),
            self.data.ready.eq(weights.data.ready),
            vector.byte.eq(self.data.payload),
            vector.put.eq(self.data.valid & self.is_vector),
            self.idle.eq(weights.idle),
        ]
        burst, read = registered(m, self.memory.read_data), delayed(m, self.memory.read, 1, reset=True)
        totals, summed = self._sum_rows(m, vector, burst, bursts)
        word = Signal(range(spec.burst_words))
        m.d.sync += word.eq(Mux(self.start, 0, word + read))
        m.d.comb += [
            sums.writing.payload.eq(Mux(self.is_digest, burst.word_select(word, WORD_BITS), totals)),
            sums.writing.valid.eq(summed | (read & self.is_digest)),
        ]
        if self._version_3:
            self._add_test(m, weights, burst, read)
        self._emit(m, sums.reading, weights.last)
        return m

    def _sum_rows(self, m: Module, vector: VectorStore, burst: Value, bursts: Value) -> tuple[Value, Value]:
        """Each vector's sum for a row of one plane, and when they are whole."""
        spec, arrived = self._spec, self.memory.read & self.is_multiply
        left = Signal.like(bursts[: len(vector.columns[0]) + 1])
        ends = Signal()
        with m.If(self.start | (arrived & ends)):
            m.d.sync += [left.eq(bursts), ends.eq(bursts == 1)]
            m.d.sync += [column.eq(bursts if index else 0) for index, column in enumerate(vector.columns)]
        with m.Elif(arrived):
            m.d.sync += [left.eq(left - 1), ends.eq(left == 2), *(column.eq(column + 1) for column in vector.columns)]
        codes = registered(m, unpack_fives(m, burst, in_blocks=self._version_3))
        adds, is_last = delayed(m, Cat(arrived, ends), vector_store.LATENCY + burst_dot.latency(spec.lanes), reset=True)
        is_first = Signal(init=1)
        totals = []
        for index, activations in enumerate(vector.activations):
            dot = m.submodules[f"dot_{index}"] = BurstDot(spec.lanes)
            m.d.comb += [dot.weights.eq(codes), dot.activations.eq(activations)]
            totals.append(total := Signal(signed(self._sum_bits), reset_less=True))
            with m.If(adds):
                m.d.sync += [total.eq(dot.result + Mux(is_first, 0, total)), is_first.eq(is_last)]
        return Cat(totals) if spec.vectors > 1 else totals[0], delayed(m, adds & is_last, 1, reset=True)

    def _add_test(self, m: Module, weights: WeightStream, burst: Value, read: Value) -> None:
        m.submodules.pattern = pattern = Pattern(self._spec.burst_words)
        m.d.comb += [pattern.start.eq(self.start), pattern.seed.eq(self.seed), pattern.read_data.eq(burst)]
        m.d.comb += self.wrong_bits.eq(pattern.wrong_bits)
        m.d.sync += pattern.inverted.eq((self.mode & v3.PatternMode.INVERTED).any())
        m.d.sync += weights.sweep.write.eq(self.is_test & (self.mode & v3.PatternMode.WRITE).any())
        with m.If(self.is_test):
            m.d.comb += [
                weights.sweeps.eq(1),
                weights.used.eq(self.memory.written | read),
                self.memory.write_data.eq(pattern.burst),
                pattern.written.eq(self.memory.written),
                pattern.read.eq(read),
            ]

    def _emit(self, m: Module, sums: stream.Interface, last: Value) -> None:
        if self._version_3:
            m.submodules.joiner = joiner = PlaneJoiner(self._sum_bits, self._spec.vectors)
            m.d.comb += [
                *(getattr(joiner, name).eq(getattr(self, name)) for name in ("planes", "vectors")),
                *(sink.payload.eq(sums.payload) for sink in (joiner.sums, self.digested)),
                joiner.sums.valid.eq(sums.valid & self.is_multiply),
                joiner.sums_last.eq(last),
                self.digested.valid.eq(sums.valid & self.is_digest),
                sums.ready.eq(Mux(self.is_digest, self.digested.ready, joiner.sums.ready)),
            ]
            sums, last = joiner.results, joiner.results_last
        m.submodules.packer = packer = ResultPacker(len(sums.payload), flagged=self._version_3)
        wiring.connect(m, packer.bytes, wiring.flipped(self.results))
        m.d.comb += [
            packer.bits.eq(Mux(self.is_digest, WORD_BITS, self.bits)),
            packer.results.payload.eq(sums.payload),
            packer.results.valid.eq(sums.valid),
            sums.ready.eq(packer.results.ready),
            packer.results_last.eq(last),
            self.results_last.eq(packer.bytes_last),
        ]
