"""Finds requests in the bytes from the line."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v1, v2
from trinet.wire.common import MAGIC, Op
from trinet_rtl.lib.pipeline import delayed
from trinet_rtl.lib.request_queue import ENTRY_SIZE, OFFSET, WRITING

V1_LAST = v1.REQUEST_SIZE - len(MAGIC) - 1
LENGTH_AT = v2.HEADER.starts["length"]


class Parser(wiring.Component):
    """Needs bytes at least four clocks apart. With `tagged`, it also frames version 2 requests."""

    bytes: In(stream.Signature(8, always_ready=True))  # from the receiver
    queue: Out(WRITING)  # each request, without its magic
    idle: Out(1)  # no request has begun (for the proofs)
    in_frame: Out(1)  # the magic has passed (for the proofs)
    last: Out(OFFSET)  # the offset of the frame's last byte (for the proofs)
    overrun: Out(1)  # a request found no room, and was dropped whole
    oversized: Out(1)  # a request stated too long a length

    def __init__(self, tagged: bool) -> None:
        self._tagged = tagged
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        queue, byte, arrived = self.queue, self.bytes.payload, self.bytes.valid
        after_first_magic = Signal()
        dropped = Signal()
        is_tagged = Signal()
        length = Signal(16)
        m.d.comb += [queue.byte.eq(byte), queue.length.eq(length), self.idle.eq(~self.in_frame & ~after_first_magic)]
        just_taken = delayed(m, arrived & self.in_frame, 1, reset=True)
        with m.If(arrived | self.in_frame):
            m.d.sync += after_first_magic.eq(~self.in_frame & (byte == MAGIC[0]))
        with m.If(~self.in_frame):
            m.d.sync += [queue.offset.eq(0), dropped.eq(0), length.eq(0), self.last.eq(V1_LAST), is_tagged.eq(0)]
            m.d.sync += self.in_frame.eq(arrived & after_first_magic & (byte == MAGIC[1]))
        with m.Elif(arrived):
            m.d.comb += queue.put.eq(~queue.full & ~dropped)
            m.d.sync += dropped.eq(dropped | queue.full)
            if self._tagged:
                with m.If(queue.offset == 0):
                    m.d.sync += is_tagged.eq((byte > Op.INFO) & (byte < v2.OPCODES.stop))
                with m.If(is_tagged & queue.offset.matches(LENGTH_AT, LENGTH_AT + 1)):
                    m.d.sync += length.eq(Cat(length[8:], byte))
        with m.Elif(just_taken):
            m.d.sync += queue.offset.eq(queue.offset + 1)
            with m.If(queue.offset == self.last):
                m.d.comb += [queue.commit.eq(~dropped), self.overrun.eq(dropped)]
                m.d.sync += self.in_frame.eq(0)
            if self._tagged:
                with m.If(is_tagged & (queue.offset == LENGTH_AT + 1)):
                    m.d.sync += self.last.eq(length + ENTRY_SIZE - 1)
                    with m.If(length > v2.MAX_DATA):
                        m.d.comb += self.oversized.eq(1)
                        m.d.sync += self.in_frame.eq(0)
        return m
