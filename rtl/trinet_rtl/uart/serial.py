"""An 8N1 UART whose bit period is given in sixteenths of a clock, and is at least two clocks."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from trinet.wire.node import FRACTION_BITS, PERIOD_BITS

ONE_CLOCK = 1 << FRACTION_BITS


def _bit_timer(m: Module, period: Value, running: Value, first: Value) -> Value:
    """Ticks `first` after `running` rises, then once a period. The fraction carries over, so no error builds up."""
    left = Signal(PERIOD_BITS, reset_less=True)
    tick = running & (left[FRACTION_BITS:] == 0)
    with m.If(~running):
        m.d.sync += left.eq(first - ONE_CLOCK)
    with m.Elif(tick):
        m.d.sync += left.eq(left + (period - ONE_CLOCK))
    with m.Else():
        m.d.sync += left.eq(left - ONE_CLOCK)
    return tick


class Receiver(wiring.Component):
    """Offers each byte for one clock, in the middle of its stop bit, even if that bit is wrong."""

    rx: In(1, init=1)  # the line, which needs no synchroniser
    period: In(PERIOD_BITS)  # of a bit
    bytes: Out(stream.Signature(8, always_ready=True))  # as they arrive
    framing_error: Out(1)  # comes with a byte whose stop bit was low

    def elaborate(self, platform: object) -> Module:
        m = Module()
        line = Signal(init=1)
        busy = Signal()
        bit = Signal(range(10))
        m.submodules.synchroniser = FFSynchronizer(self.rx, line, init=1)
        tick = _bit_timer(m, self.period, busy, self.period >> 1)
        m.d.sync += [self.bytes.valid.eq(0), self.framing_error.eq(0)]
        with m.If(~busy):
            m.d.sync += [busy.eq(~line), bit.eq(0)]
        with m.Elif(tick):
            m.d.sync += bit.eq(bit + 1)
            with m.If(bit == 9):
                m.d.sync += [busy.eq(0), self.bytes.valid.eq(1), self.framing_error.eq(~line)]
            with m.Elif((bit == 0) & line):  # a glitch, not a start bit
                m.d.sync += busy.eq(0)
            with m.Else():
                m.d.sync += self.bytes.payload.eq(Cat(self.bytes.payload[1:], line))
        return m


class Transmitter(wiring.Component):
    """Sends bytes without gaps, and starts none while `cts_n` is high."""

    bytes: In(stream.Signature(8))  # to send
    period: In(PERIOD_BITS)  # of a bit
    cts_n: In(1)  # from the host, which needs no synchroniser
    tx: Out(1, init=1)  # the line

    def elaborate(self, platform: object) -> Module:
        m = Module()
        held = Signal()
        busy = Signal()
        rest = Signal(9)
        m.submodules.synchroniser = FFSynchronizer(self.cts_n, held)
        tick = _bit_timer(m, self.period, busy, self.period)
        free = ~busy | (tick & (rest == 0))
        m.d.comb += self.bytes.ready.eq(free & ~held)
        with m.If(self.bytes.ready & self.bytes.valid):
            m.d.sync += [busy.eq(1), Cat(self.tx, rest).eq(Cat(0, self.bytes.payload, 1))]
        with m.Elif(free):
            m.d.sync += busy.eq(0)
        with m.Elif(tick):
            m.d.sync += Cat(self.tx, rest).eq(rest)
        return m
