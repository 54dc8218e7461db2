"""Queues in block RAM."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from trinet_rtl.lib.pipeline import delayed
from trinet_rtl.lib.ram import READ_LATENCY, Ram


class ByteFifo(wiring.Component):
    """Holds `size` bytes, a power of two. Unlike Amaranth's FIFOs, it has registers on both sides of its RAM."""

    def __init__(self, size: int) -> None:
        self._size = size
        super().__init__(
            {
                "writing": In(stream.Signature(8)),  # takes a byte at any clock
                "reading": Out(stream.Signature(8)),  # offers one every fourth clock
                "level": Out(range(2 * size)),  # the bytes held (for the proofs)
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(8, self._size)
        head = Signal.like(self.level)
        tail = Signal.like(self.level)
        written, taken = self.writing.valid & self.writing.ready, self.reading.valid & self.reading.ready
        fetched = Signal(READ_LATENCY + 1)
        m.d.sync += fetched.eq(Cat(head != tail, fetched))
        with m.If(written):
            m.d.sync += tail.eq(tail + 1)
        with m.If(taken):
            m.d.sync += [head.eq(head + 1), fetched.eq(0)]
        m.d.comb += [
            ram.write.eq(written),
            ram.write_address.eq(tail),
            ram.write_data.eq(self.writing.payload),
            ram.read_address.eq(head),
            self.writing.ready.eq(head ^ tail != self._size),
            self.reading.payload.eq(ram.read_data),
            self.reading.valid.eq(fetched[-1]),
            self.level.eq(tail - head),
        ]
        return m


class WordFifo(wiring.Component):
    """Gives a word at every clock, by reading ahead. The writer must leave fewer than `depth` in it, a power of two."""

    def __init__(self, width: int, depth: int, blocks: bool = True) -> None:
        self._ram, self._ahead = Ram(width, depth, blocks), SyncFIFO(width=width, depth=READ_LATENCY + 2)
        super().__init__(
            {
                "writing": In(stream.Signature(width, always_ready=True)),  # takes a word at any clock
                "reading": Out(stream.Signature(width)),  # offers it five clocks later, or when its turn comes
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram, m.submodules.ahead = ram, ahead = self._ram, self._ahead
        head, tail = ram.read_address, ram.write_address
        fetched = Signal(range(ahead.depth + 1))
        fetches = Signal()
        m.d.sync += [
            tail.eq(tail + self.writing.valid),
            head.eq(head + fetches),
            fetched.eq(fetched + fetches - (self.reading.valid & self.reading.ready)),
        ]
        m.d.comb += [
            ram.write.eq(self.writing.valid),
            ram.write_data.eq(self.writing.payload),
            fetches.eq((head != delayed(m, tail, 1, reset=True)) & (fetched != ahead.depth)),
            ahead.w_en.eq(delayed(m, fetches, READ_LATENCY, reset=True)),
            ahead.w_data.eq(ram.read_data),
        ]
        wiring.connect(m, ahead.r_stream, wiring.flipped(self.reading))
        return m
