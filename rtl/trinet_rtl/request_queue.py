"""Holds whole requests until the core is free. A request starts at its opcode."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet.wire.common import MAGIC
from trinet_rtl.ram import Ram

SLOT = v2.REQUEST_OVERHEAD - len(MAGIC)
"""The bytes that a request takes up besides its data, in either version."""
OFFSET = LENGTH = range(2048)
FULL_MARGIN = 32
CROWDED_MARGIN = 256

WRITING = wiring.Signature(
    {
        "offset": Out(OFFSET),
        "byte": Out(8),
        "put": Out(1),
        "commit": Out(1),  # the request is whole, with `length` bytes of data
        "length": Out(LENGTH),
        "full": In(1),  # a byte at the `offset` of two clocks ago has no room
    }
)
READING = wiring.Signature(
    {
        "waiting": Out(1),
        "untrusted": Out(1),  # it came from the network
        "offset": In(OFFSET),
        "byte": Out(8),  # follows `offset` by two clocks
        "release": In(1),  # the core has finished with it, and it had `length` bytes of data
        "length": In(LENGTH),
    }
)


class RequestQueue(wiring.Component):
    """A ring of `size` bytes. An entry takes `slot` bytes and its data.

    `crowded` rises while there is still room for a sender to be stopped.
    """

    writing: In(WRITING)
    reading: Out(READING)
    crowded: Out(1)

    def __init__(self, size: int, slot: int = SLOT) -> None:
        self._size, self._slot = size, slot
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(8, self._size)
        writing, reading = self.writing, self.reading
        head, tail, used = (Signal(range(2 * self._size), name=name) for name in ("head", "tail", "used"))
        with m.If(writing.commit):
            m.d.sync += tail.eq(tail + self._slot + writing.length)
        with m.If(reading.release):
            m.d.sync += head.eq(head + self._slot + reading.length)
        m.d.sync += [
            used.eq(tail + writing.offset - head),
            writing.full.eq(used >= self._size - FULL_MARGIN),
            self.crowded.eq(used >= self._size - CROWDED_MARGIN),
            reading.waiting.eq(head != tail),
        ]
        m.d.comb += [
            ram.write.eq(writing.put),
            ram.write_address.eq(tail + writing.offset),
            ram.write_data.eq(writing.byte),
            ram.read_address.eq(head + reading.offset),
            reading.byte.eq(ram.read_data),
            reading.untrusted.eq(0),
        ]
        return m
