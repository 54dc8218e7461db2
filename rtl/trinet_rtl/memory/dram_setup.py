"""Carries out SETUP: a list of writes to the DRAM controller's registers, and to the node's own."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire.v3 import PAUSE_CLOCKS, Register
from trinet_rtl.memory.port import REGISTER_PORT

WRITE = data.StructLayout({"value": 16, "register": 8, "pause": 8})


class DramSetup(wiring.Component):
    """Makes a write after every fourth byte, and takes no more until its pause is over."""

    start: In(1)  # forget a write that was cut short
    data: In(stream.Signature(8))  # the request's
    registers: Out(REGISTER_PORT)  # the controller's
    is_model: In(1)  # the memory is open until the host says otherwise
    opened: Out(1)  # the host has passed the memory for use
    notes: Out(64)  # whatever the host left here

    def elaborate(self, platform: object) -> Module:
        m = Module()
        write = Signal(WRITE, reset_less=True)
        count = Signal(2)
        whole = Signal()
        pause = Signal(range(256 * PAUSE_CLOCKS))
        busy = Signal()
        m.d.sync += [whole.eq(0), pause.eq(Mux(whole, write.pause << PAUSE_CLOCKS.bit_length() - 1, pause - busy))]
        with m.If(~whole & (pause == 0)):
            m.d.sync += busy.eq(0)
        with m.If(self.data.valid & self.data.ready):
            m.d.sync += [write.eq(Cat(write.as_value()[8:], self.data.payload)), count.eq(count + 1)]
            m.d.sync += [whole.eq(count.all()), busy.eq(count.all())]
        with m.If(self.start):
            m.d.sync += count.eq(0)

        opened = Signal()
        closed = Signal()
        with m.If(whole & (write.register == Register.OPEN)):
            m.d.sync += [opened.eq(write.value[0]), closed.eq(~write.value[0])]
        for index in range(4):
            with m.If(whole & (write.register == Register.NOTES + index)):
                m.d.sync += self.notes.word_select(index, 16).eq(write.value)
        m.d.sync += [self.registers.write.eq(whole & (write.register < Register.OPEN))]
        m.d.sync += self.opened.eq(opened | (self.is_model & ~closed))
        m.d.comb += [self.registers.register.eq(write.register), self.registers.value.eq(write.value)]
        m.d.comb += self.data.ready.eq(~busy)
        return m
