"""Holds whole requests until the core is free. A request starts at its opcode."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet_rtl.lib.pipeline import registered
from trinet_rtl.lib.ram import READ_LATENCY, Ram

ENTRY_SIZE = v2.TAGGED_HEADER_SIZE
"""The bytes that a request takes up besides its data, in either version."""
OFFSET = LENGTH = range(2048)
QUEUE_LATENCY = 1 + READ_LATENCY
FULL_MARGIN = 32
ALMOST_FULL_MARGIN = 256

WRITING = wiring.Signature(
    {
        "offset": Out(OFFSET),  # where `byte` goes, counted from the entry's start
        "byte": Out(8),  # the data
        "put": Out(1),  # write it
        "commit": Out(1),  # the request is whole, with `length` bytes of data
        "length": Out(LENGTH),  # the entry's bytes beyond its fixed part
        "full": In(1),  # a byte at the `offset` of two clocks ago has no room
    }
)
READING = wiring.Signature(
    {
        "waiting": Out(1),  # a whole request is ready
        "from_network": Out(1),  # it came from the network
        "offset": In(OFFSET),  # the byte to read, counted from its opcode
        "byte": Out(8),  # follows `offset` by `QUEUE_LATENCY` clocks
        "release": In(1),  # the core has finished with it, and it had `length` bytes of data
        "length": In(LENGTH),  # as it was committed
    }
)


class RequestQueue(wiring.Component):
    """A ring of `size` bytes. An entry takes `entry_size` bytes and its data."""

    writing: In(WRITING)  # from the parser or the classifier
    reading: Out(READING)  # to whoever serves the requests
    almost_full: Out(1)  # rises while there is still room for a sender to be stopped

    def __init__(self, size: int, entry_size: int = ENTRY_SIZE) -> None:
        self._size, self._entry_size = size, entry_size
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(8, self._size)
        writing, reading = self.writing, self.reading
        head, tail, used = (Signal(range(2 * self._size), name=name) for name in ("head", "tail", "used"))
        with m.If(writing.commit):
            m.d.sync += tail.eq(tail + self._entry_size + writing.length)
        with m.If(reading.release):
            m.d.sync += head.eq(head + self._entry_size + reading.length)
        m.d.sync += [
            used.eq(tail + writing.offset - head),
            writing.full.eq(used >= self._size - FULL_MARGIN),
            self.almost_full.eq(used >= self._size - ALMOST_FULL_MARGIN),
            reading.waiting.eq(head != tail),
        ]
        read_address = registered(m, head + reading.offset, range(self._size))
        m.d.comb += [
            ram.write.eq(writing.put),
            ram.write_address.eq(tail + writing.offset),
            ram.write_data.eq(writing.byte),
            ram.read_address.eq(read_address),
            reading.byte.eq(ram.read_data),
            reading.from_network.eq(0),
        ]
        return m
