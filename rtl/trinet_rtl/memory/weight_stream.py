"""Gives a memory its commands: sweeps through rows of weights, and the writes of a LOAD."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet_rtl.memory.port import memory_port

MOST_OWED = 256
"""A sweep starts no more sums than this, and one more, until some have been used."""
SWEEP = data.StructLayout(
    {
        "rows": 16,
        "planes": 3,  # the sums of a row
        "bursts": 16,  # of a sum
        "by_word": 1,  # read each burst once for each of its words
        "write": 1,
    }
)


class WeightStream(wiring.Component):
    """Asks for a burst at every clock that the memory takes one, so long as its sum will have room."""

    def __init__(self, burst_words: int) -> None:
        self._burst_words = burst_words
        super().__init__(
            {
                "start": In(1),  # an operation begins, at `address`
                "address": In(32),  # in words
                "sweeps": In(1),  # it is a sweep
                "sweep": In(SWEEP),  # of this shape, which has held for a clock and must hold on
                "used": In(1),  # a sum has left the datapath
                "last": Out(1),  # only one has yet to
                "data": In(stream.Signature(8)),  # bytes to write, in whole bursts
                "idle": Out(1),  # every sum has been used, and every burst written
                "memory": Out(memory_port(burst_words)),  # the datapath takes what is read
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        command, sweep = self.memory.command, self.sweep
        word_bits = self._burst_words.bit_length() - 1
        address = Signal(word_bits + len(command.payload.address), reset_less=True)
        writing = Signal()
        unsent = Signal()
        self._collect_burst(m, writing, unsent)

        sweeping = Signal()
        rows, planes, bursts = (Signal.like(sweep[name], name=name) for name in ("rows", "planes", "bursts"))
        sum_ends = Signal()
        owed = Signal(range(2 * MOST_OWED))
        sum_started = Signal()
        taken = command.valid & command.ready
        m.d.comb += [
            command.valid.eq(unsent | (sweeping & ~owed[-1])),
            command.payload.write.eq(writing | sweep.write),
            command.payload.address.eq(address[word_bits:]),
            self.last.eq(~sweeping & ~sum_started & (owed == 1)),
            self.idle.eq(~sweeping & ~sum_started & (owed == 0) & ~writing),
        ]
        m.d.sync += [sum_started.eq(taken & sweeping & sum_ends), owed.eq(owed + sum_started - self.used)]

        def begin_sum() -> None:
            m.d.sync += [bursts.eq(sweep.bursts), sum_ends.eq(sweep.bursts == 1)]

        with m.If(self.start):
            begin_sum()
            m.d.sync += [address.eq(self.address), sweeping.eq(self.sweeps)]
            m.d.sync += [rows.eq(sweep.rows), planes.eq(sweep.planes)]
        with m.Elif(taken):
            m.d.sync += address.eq(address + Mux(sweep.by_word, 1, self._burst_words))
            m.d.sync += [bursts.eq(bursts - 1), sum_ends.eq(bursts == 2)]
            with m.If(sum_ends):
                begin_sum()
                m.d.sync += planes.eq(planes - 1)
                with m.If(planes == 1):
                    m.d.sync += [planes.eq(sweep.planes), rows.eq(rows - 1), sweeping.eq(sweeping & (rows != 1))]
        return m

    def _collect_burst(self, m: Module, writing: Signal, unsent: Signal) -> None:
        burst = Signal.like(self.memory.write_data, reset_less=True)
        count = Signal(range(self._burst_words * v2.WORD_BYTES))
        m.d.comb += [self.memory.write_data.eq(burst), self.data.ready.eq(~writing)]
        with m.If(self.memory.command.ready):
            m.d.sync += unsent.eq(0)
        with m.If(self.memory.written):
            m.d.sync += writing.eq(0)
        with m.If(self.data.valid & self.data.ready):
            m.d.sync += [burst.eq(Cat(burst[8:], self.data.payload)), count.eq(count + 1)]
            m.d.sync += [writing.eq(count.all()), unsent.eq(count.all())]
        with m.If(self.start):
            m.d.sync += count.eq(0)
