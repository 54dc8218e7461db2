"""Finds requests in the bytes from the line."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v1, v2
from trinet.wire.common import MAGIC, Op
from trinet_rtl.request_queue import OFFSET, SLOT, WRITING

V1_LAST = v1.REQUEST_SIZE - len(MAGIC) - 1
LENGTH_AT = 9


class Parser(wiring.Component):
    """Needs bytes at least four clocks apart. A request that finds no room is dropped whole, and `overrun` says so.

    With `tagged`, it also frames version 2 requests, and `oversized` says that one claimed too much data.
    """

    bytes: In(stream.Signature(8, always_ready=True))
    queue: Out(WRITING)
    idle: Out(1)
    overrun: Out(1)
    oversized: Out(1)

    def __init__(self, tagged: bool) -> None:
        self._tagged = tagged
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        queue, byte, arrived = self.queue, self.bytes.payload, self.bytes.valid
        after_first_magic, spoilt, is_tagged = Signal(), Signal(), Signal()
        last, length = Signal(OFFSET), Signal(16)
        m.d.comb += [queue.byte.eq(byte), queue.length.eq(length)]
        with m.FSM():
            with m.State("HUNT"):
                m.d.comb += self.idle.eq(~after_first_magic)
                m.d.sync += [queue.offset.eq(0), spoilt.eq(0), length.eq(0), last.eq(V1_LAST), is_tagged.eq(0)]
                with m.If(arrived):
                    m.d.sync += after_first_magic.eq(byte == MAGIC[0])
                    with m.If(after_first_magic & (byte == MAGIC[1])):
                        m.next = "TAKE"
            with m.State("TAKE"):
                with m.If(arrived):
                    m.d.comb += queue.put.eq(~queue.full & ~spoilt)
                    m.d.sync += spoilt.eq(spoilt | queue.full)
                    if self._tagged:
                        with m.If(queue.offset == 0):
                            m.d.sync += is_tagged.eq((byte > Op.INFO) & (byte < v2.OPCODES.stop))
                        with m.If(is_tagged & queue.offset.matches(LENGTH_AT, LENGTH_AT + 1)):
                            m.d.sync += length.eq(Cat(length[8:], byte))
                    m.next = "STEP"
            with m.State("STEP"):
                m.d.sync += queue.offset.eq(queue.offset + 1)
                m.next = "TAKE"
                with m.If(queue.offset == last):
                    m.d.comb += [queue.commit.eq(~spoilt), self.overrun.eq(spoilt)]
                    m.next = "HUNT"
                with m.If(is_tagged & (queue.offset == LENGTH_AT + 1)):
                    m.d.sync += last.eq(length + SLOT - 1)
                    with m.If(length > v2.MAX_DATA):
                        m.d.comb += self.oversized.eq(1)
                        m.next = "HUNT"
        return m
