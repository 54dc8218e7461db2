"""The node on the AX7203's pins."""

from amaranth import Cat, ClockDomain, ClockSignal, Instance, Module, Signal, Value
from amaranth.hdl import IOBufferInstance, IOPort
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from trinet.wire.node import NodeSpec
from trinet_rtl.boards.pins import CORE_CLOCK, MDIO, Pin, pins
from trinet_rtl.ethernet.port import PHY
from trinet_rtl.top.node import NodeTop

CLOCK_AND_RESET = ("clk200_p", "clk200_n", "reset_n")
HEARTBEAT_BITS = 27
"""The first LED blinks at 0.75 Hz. A flash of the others lasts for one or two turns of the low 22 bits, of 42 ms."""
FLASH_BITS = 22


class NodeOnPins(wiring.Component):
    """Everything behind the 100 MHz clock, with a port for each pin. The LEDs say: alive, keyed, traffic, error."""

    def __init__(self, spec: NodeSpec) -> None:
        self._spec = spec
        ports = {name: pin for name, pin in pins(spec).items() if name not in CLOCK_AND_RESET}
        mdio = {f"phy_{name}": member for name, member in PHY.members.items() if MDIO in ports and "mdio" in name}
        super().__init__(_one_way(ports) | mdio)

    def elaborate(self, platform: object) -> Module:
        m, spec = Module(), self._spec
        m.submodules.node = node = NodeTop(spec)
        m.d.comb += [node.rx.eq(self.rx), self.tx.eq(node.tx)]
        if spec.flow_control:
            m.d.comb += [node.cts_n.eq(self.cts_n), self.rts_n.eq(node.rts_n)]
        for name, member in PHY.members.items() if spec.ethernet else ():
            inner = getattr(node.phy, name)
            outer = self._bus(f"phy_{name}", len(inner))
            m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)

        ticks = Signal(HEARTBEAT_BITS)
        m.d.sync += ticks.eq(ticks + 1)
        turn = Signal()
        m.d.sync += turn.eq(ticks[:FLASH_BITS].all())
        lit = Cat(ticks[-1], node.keyed, _flash(m, node.traffic, turn), _flash(m, node.error, turn))
        m.d.comb += self._bus("led_n", len(lit)).eq(~lit)
        return m

    def _bus(self, name: str, width: int) -> Value:
        return getattr(self, name) if width == 1 else Cat(getattr(self, f"{name}{bit}") for bit in range(width))


class ChipTop(wiring.Component):
    """Adds the clock and reset. With `xilinx` off, the clock is a plain 100 MHz on `clk200_p`, for any chip."""

    def __init__(self, spec: NodeSpec, xilinx: bool = True) -> None:
        self._spec, self._xilinx = spec, xilinx
        super().__init__(_one_way(pins(spec)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = core = ClockDomain()
        m.domains.startup = startup = ClockDomain(reset_less=True)
        m.d.comb += [core.clk.eq(self._halved(m) if self._xilinx else self.clk200_p), startup.clk.eq(core.clk)]
        # The synchroniser starts high, which also resets the node as the bitstream loads.
        m.submodules.reset = FFSynchronizer(~self.reset_n, core.rst, o_domain="startup", init=1, stages=3)
        m.submodules.board = board = NodeOnPins(self._spec)
        for name, member in board.signature.members.items():
            if name in self.signature.members:
                inner, outer = getattr(board, name), getattr(self, name)
                m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)
        if MDIO in pins(self._spec):
            line = {"i": board.phy_mdio_in, "o": board.phy_mdio_out, "oe": board.phy_mdio_drive}
            m.submodules.mdio = IOBufferInstance(IOPort(1, name=MDIO), **line)
        return m

    def _halved(self, m: Module) -> Signal:
        """A flip-flop halves the clock, because openXC7's PLLs and MMCMs have been unreliable."""
        m.domains.crystal = ClockDomain(reset_less=True)
        # Kept by name, because the constraints refer to it.
        pad, half, buffered = Signal(), Signal(), Signal(name=CORE_CLOCK, attrs={"keep": 1})
        m.submodules.pad = Instance("IBUFDS", i_I=self.clk200_p, i_IB=self.clk200_n, o_O=pad)
        m.submodules.crystal_buffer = Instance("BUFG", i_I=pad, o_O=ClockSignal("crystal"))
        m.submodules.core_buffer = Instance("BUFG", i_I=half, o_O=buffered)
        m.d.crystal += half.eq(~half)
        return buffered


def _one_way(pins: dict[str, Pin]) -> dict[str, wiring.Member]:
    return {name: Out(1) if pin.is_output else In(1) for name, pin in pins.items() if name != MDIO}


def _flash(m: Module, event: Value, turn: Value) -> Value:
    turns = Signal(2)
    with m.If(event):
        m.d.sync += turns.eq(0b11)
    with m.Elif(turn):
        m.d.sync += turns.eq(turns >> 1)
    return turns[0]
