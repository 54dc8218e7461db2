"""Makes the payload of each reply: a copy for a ping, and the core's answer for a datagram."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet_rtl.ethernet.packets import DESCRIPTOR, DESCRIPTOR_SIZE, PacketKind
from trinet_rtl.lib.request_queue import LENGTH, OFFSET, QUEUE_LATENCY, READING


class Replier(wiring.Component):
    """A reply's descriptor follows all of its payload. A datagram with no answer gets no reply."""

    queue: In(READING)  # the frames that the classifier kept
    requests: Out(READING)  # a datagram's request, for the core
    answers: In(stream.Signature(8))  # the core's answer
    payload: Out(stream.Signature(8))  # each reply's payload
    replies: Out(stream.Signature(DESCRIPTOR))  # and then its descriptor

    def elaborate(self, platform: object) -> Module:
        m = Module()
        queue, reply = self.queue, self.replies.payload
        offset = Signal(OFFSET)
        written = Signal(LENGTH)
        age = Signal(range(QUEUE_LATENCY + 1))
        byte_ready = age == QUEUE_LATENCY
        m.d.sync += age.eq(age + ~byte_ready)
        m.d.comb += [queue.offset.eq(offset), self.requests.byte.eq(queue.byte), queue.length.eq(reply.length)]
        m.d.comb += self.requests.from_network.eq(1)
        with m.If(self.payload.valid & self.payload.ready):
            m.d.sync += written.eq(written + 1)

        def next_byte() -> None:
            m.d.sync += [offset.eq(offset + 1), age.eq(0)]

        with m.FSM():
            with m.State("IDLE"):
                m.d.sync += [offset.eq(0), age.eq(0), written.eq(0)]
                with m.If(queue.waiting):
                    m.next = "DESCRIPTOR"
            with m.State("DESCRIPTOR"), m.If(byte_ready):
                m.d.sync += reply.eq(Cat(reply.as_value()[8:], queue.byte))
                next_byte()
                with m.If(offset == DESCRIPTOR_SIZE - 1):
                    m.next = "CHOOSE"
            with m.State("CHOOSE"):
                with m.If(reply.kind == PacketKind.UDP):
                    m.next = "SERVE"
                with m.Elif(written == reply.length):
                    m.next = "RELEASE"
                with m.Else():
                    m.next = "ECHO"
            with m.State("ECHO"), m.If(byte_ready):
                m.d.comb += [self.payload.valid.eq(1), self.payload.payload.eq(queue.byte)]
                with m.If(self.payload.ready):
                    next_byte()
                    m.next = "CHOOSE"
            with m.State("SERVE"):
                m.d.comb += [self.requests.waiting.eq(1), queue.offset.eq(self.requests.offset + DESCRIPTOR_SIZE)]
                wiring.connect(m, wiring.flipped(self.answers), wiring.flipped(self.payload))
                with m.If(self.requests.release):
                    m.next = "RELEASE"
            with m.State("RELEASE"):
                m.d.comb += queue.release.eq(1)
                m.d.sync += reply.length.eq(written)
                m.next = "REPLY"
            with m.State("REPLY"):
                m.d.comb += self.replies.valid.eq((reply.kind == PacketKind.ARP) | (written != 0))
                with m.If(self.replies.ready | ~self.replies.valid):
                    m.next = "IDLE"
        return m
