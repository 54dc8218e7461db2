"""A queue of bytes in block RAM."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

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
