"""Resets the PHY, finds it on MDIO, and has it advertise only 100 Mbit/s full duplex."""

from typing import NamedTuple

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

RESET_CLOCKS = 1 << 21
"""At 100 MHz, 21 ms in reset, and as long again before the first frame. A KSZ9031 needs 10 and 0.1."""
MDC_BITS = 6
"""MDC is the clock divided by 64: 1.56 MHz at 100 MHz, where 2.5 MHz is allowed."""
PREAMBLE, TURNAROUND, IDLE = 32, 46, 64
"""Where parts of a frame end or start, in bits. The line is left alone for one bit between frames."""


class MdioAccess(NamedTuple):
    """A write, or with a `mask`, a read whose masked bits must be `value`."""

    register: int
    value: int
    mask: int | None = None


REPORTED = {"status": 1, "id_high": 2, "id_low": 3, "partner": 5}
SET_UP = (
    MdioAccess(9, 0x0000),  # no 1000BASE-T
    MdioAccess(4, 0x0101),  # 100BASE-TX full duplex only
    MdioAccess(9, 0x0000, mask=0x0300),
    MdioAccess(4, 0x0101, mask=0x03FF),
    MdioAccess(0, 0x1200),  # negotiate again
)
POLL = (*(MdioAccess(register, 0, mask=0) for register in REPORTED.values()), MdioAccess(4, 0x0101, mask=0x03FF))
"""Repeats for ever, to follow the link and to notice a PHY that was reset."""
SCRIPT = SET_UP + POLL
"""IEEE 802.3 clause 22 registers, which every PHY has."""


class PhySetup(wiring.Component):
    """Runs the script at each address in turn, and stays at the first where everything reads back."""

    reset_n: Out(1)  # low resets the PHY
    mdc: Out(1)  # the management bus's clock
    mdio_out: Out(1, init=1)  # its data line, as we drive it
    mdio_drive: Out(1)  # we drive it
    mdio_in: In(1)  # as we read it
    address: Out(5, init=1)  # the one being tried; 0 comes last, because some PHYs take it as a broadcast
    configured: Out(1)  # the PHY is found and set up; until then, the next four mean nothing
    status: Out(16)  # its register 1
    id_high: Out(16)  # its register 2
    id_low: Out(16)  # its register 3
    partner: Out(16)  # its register 5: what the far end offers

    def __init__(self, reset_clocks: int = RESET_CLOCKS) -> None:
        self._reset_clocks = reset_clocks
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        waited = Signal(range(2 * self._reset_clocks + 1))
        ready = Signal()
        m.d.sync += [self.reset_n.eq(waited >= self._reset_clocks), ready.eq(waited >= 2 * self._reset_clocks - 1)]
        phase = Signal(MDC_BITS)
        bit = Signal(range(IDLE + 1))
        step = Signal(range(len(SCRIPT)))
        with m.If(~ready):
            m.d.sync += waited.eq(waited + 1)
        with m.Else():
            m.d.sync += phase.eq(phase + 1)

        register = Signal(5)
        value = Signal(16)
        mask = Signal(16)
        reads = Signal()
        with m.Switch(step):
            for index, access in enumerate(SCRIPT):
                with m.Case(index):
                    m.d.sync += [register.eq(access.register), value.eq(access.value)]
                    m.d.sync += [mask.eq(access.mask or 0), reads.eq(access.mask is not None)]

        # The frame behind the preamble leaves from the top, as the line's bits come in at the bottom.
        frame = Signal(32)
        heard = Signal()
        sampled = Signal()
        agrees = Signal()
        m.submodules.line = FFSynchronizer(self.mdio_in, heard)
        m.d.sync += [
            self.mdc.eq(phase[-1]),
            self.mdio_out.eq(frame[-1] | (bit < PREAMBLE)),
            self.mdio_drive.eq(ready & (bit < IDLE) & ~(reads & (bit >= TURNAROUND))),
            agrees.eq(~reads | (frame[:16] & mask == value)),
        ]
        with m.If(phase == 2 ** (MDC_BITS - 1) - 1):
            m.d.sync += sampled.eq(heard)
        with m.If(phase.all()):
            m.d.sync += bit.eq(bit + 1)
            with m.If(bit < PREAMBLE):
                m.d.sync += frame.eq(Cat(value, Const(0b10, 2), register, self.address, ~reads, reads, Const(0b01, 2)))
            with m.Elif(bit < IDLE):
                m.d.sync += frame.eq(Cat(sampled, frame))
            with m.Else():
                m.d.sync += bit.eq(0)
                for name, number in REPORTED.items():
                    with m.If(register == number):
                        m.d.sync += getattr(self, name).eq(frame)
                with m.If(~agrees):
                    m.d.sync += [step.eq(0), self.address.eq(self.address + 1), self.configured.eq(0)]
                with m.Elif(step < len(SCRIPT) - 1):
                    m.d.sync += step.eq(step + 1)
                with m.Else():
                    m.d.sync += [step.eq(len(SET_UP)), self.configured.eq(1)]
        return m
