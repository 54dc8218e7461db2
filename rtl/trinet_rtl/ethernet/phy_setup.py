"""Resets the PHY, and has it advertise only 100 Mbit/s full duplex."""

from amaranth import Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

PHY_ADDRESS = 3
WRITES = (
    (9, 0x0000),  # no 1000BASE-T
    (4, 0x0101),  # 100BASE-TX full duplex only
    (0, 0x1200),  # negotiate again
)
"""IEEE 802.3 clause 22 registers, which every PHY has."""
RESET_CLOCKS = 1 << 21
"""21 ms in reset, and as long again before the first write. A KSZ9031 asks for 10 ms and 0.1 ms."""
MDC_BITS = 6
"""MDC is the clock divided by 64: 1.56 MHz, where 2.5 MHz is allowed."""


class PhySetup(wiring.Component):
    """It only writes, so MDIO is a plain output."""

    reset_n: Out(1)
    mdc: Out(1)
    mdio: Out(1, init=1)

    def __init__(self, reset_clocks: int = RESET_CLOCKS) -> None:
        self._reset_clocks = reset_clocks
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        frames = "".join(f"{'1' * 32}0101{PHY_ADDRESS:05b}{register:05b}10{value:016b}" for register, value in WRITES)
        bits = Const(int(frames[::-1], 2) | 1 << len(frames), len(frames) + 1)
        waited, ticks = Signal(range(2 * self._reset_clocks + 1)), Signal(range(len(bits) << MDC_BITS))
        ready, done = Signal(), Signal()
        m.d.sync += [
            self.reset_n.eq(waited >= self._reset_clocks),
            ready.eq(waited >= 2 * self._reset_clocks - 1),
            done.eq(ticks[MDC_BITS:] == len(frames)),
            self.mdc.eq(ticks[MDC_BITS - 1]),
            self.mdio.eq(bits.bit_select(ticks[MDC_BITS:], 1)),
        ]
        with m.If(~ready):
            m.d.sync += waited.eq(waited + 1)
        with m.Elif(~done):
            m.d.sync += ticks.eq(ticks + 1)
        return m
