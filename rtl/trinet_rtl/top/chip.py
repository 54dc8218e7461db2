"""The node on a board's pins, with its clocks, its reset and its LEDs."""

from amaranth import ClockDomain, Const, Elaboratable, Module, Mux, Signal, Value
from amaranth.build import Platform
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import Out

from trinet.core.errors import InputError
from trinet.wire.node import SAMPLING_HZ, NodeSpec
from trinet_rtl.boards.board import Board
from trinet_rtl.ethernet import crossing
from trinet_rtl.ethernet.port import PHY
from trinet_rtl.top.dram import add_litedram, add_pll, pll_for
from trinet_rtl.top.node import NodeTop

CLOCK_NETS = {"sync": "core_clock", crossing.DOMAIN: "sampling_clock"}
RESET_NETS = {"sync": "core_reset", crossing.DOMAIN: "sampling_reset"}
CLOCK_TOLERANCE = 0.01
FLASH_BITS_LESS = 5
"""The first LED blinks about once a second, and a flash of the others lasts a 32nd or a 16th of that."""


def clocks_of(spec: NodeSpec) -> dict[str, int]:
    """The frequency of each clock domain."""
    has_two = spec.ethernet and spec.clock_hz != SAMPLING_HZ
    return {"sync": spec.clock_hz} | ({crossing.DOMAIN: SAMPLING_HZ} if has_two else {})


def divisor_for(crystal_hz: float, clock_hz: float) -> int:
    """Clocks come from a counter, because openXC7's PLLs and MMCMs are reported to be unreliable."""
    divisor = max(1, round(crystal_hz / clock_hz))
    if abs(crystal_hz / divisor / clock_hz - 1) > CLOCK_TOLERANCE:
        some = ", ".join(f"{crystal_hz / near / 1e6:.3g}" for near in range(max(1, divisor - 1), divisor + 2))
        raise InputError(f"{clock_hz / 1e6:g} MHz is not the crystal over a whole number; the nearest are {some} MHz")
    return divisor


def nearest_clock(crystal_hz: float, clock_hz: float, has_dram: bool) -> int:
    """DDR3 needs clocks that only a PLL can make."""
    return pll_for(clock_hz, CLOCK_TOLERANCE)[1] if has_dram else round(crystal_hz / divisor_for(crystal_hz, clock_hz))


class ChipTop(Elaboratable):
    """The LEDs say: alive, keyed, traffic, error."""

    def __init__(self, board: Board, spec: NodeSpec) -> None:
        self._board, self._spec = board, spec

    def elaborate(self, platform: Platform) -> Module:
        m, spec = Module(), self._spec
        self._add_clocks(m, platform)
        m.submodules.node = node = NodeTop(spec)
        uart = self._request(platform, "uart", int(spec.flow_control))
        m.d.comb += [node.rx.eq(_buffer(m, uart.rx).i), _buffer(m, uart.tx).o.eq(node.tx)]
        if spec.flow_control:
            m.d.comb += [node.cts_n.eq(_buffer(m, uart.cts).i), _buffer(m, uart.rts).o.eq(node.rts_n)]
        if spec.ethernet:
            self._add_phy(m, self._request(platform, "rgmii"), node)
        if spec.dram_bits:
            add_litedram(m, spec, node, self._request(platform, "ddr3", spec.dram_bits))

        ticks = Signal(spec.clock_hz.bit_length())
        turn = Signal()
        m.d.sync += [ticks.eq(ticks + 1), turn.eq(ticks[:-FLASH_BITS_LESS].all())]
        for number, lit in enumerate(
            [ticks[-1], node.keyed, _flash(m, node.traffic, turn), _flash(m, node.error, turn)]
        ):
            if ("led", number) in platform.resources:
                m.d.comb += _buffer(m, self._request(platform, "led", number)).o.eq(lit)
        return m

    def _request(self, platform: Platform, name: str, number: int = 0) -> io.PortLike:
        if (name, number) not in platform.resources:
            raise InputError(f"this node needs the resource {name} {number}, which {self._board.name} does not have")
        return platform.request(name, number, dir="-")

    def _add_clocks(self, m: Module, platform: Platform) -> None:
        m.domains.crystal = crystal = ClockDomain(reset_less=True)
        m.d.comb += crystal.clk.eq(_buffer(m, self._request(platform, platform.default_clk)).i)
        pressed = _buffer(m, self._request(platform, self._board.reset)).i if self._board.reset else Const(0)
        # Kept by name, because the constraints and the steps after synthesis refer to them.
        kept = {"keep": "TRUE"}
        clocks = {name: (Signal(name=CLOCK_NETS[name], attrs=kept), hz) for name, hz in clocks_of(self._spec).items()}
        if self._spec.dram_bits:
            pressed |= add_pll(m, crystal.clk, platform.default_clk_frequency, clocks)
        for name, (clock, hertz) in clocks.items():
            reset = Signal(name=RESET_NETS[name], attrs=kept)
            m.domains += (domain := ClockDomain(name))
            m.d.comb += [domain.clk.eq(clock), domain.rst.eq(reset)]
            if self._spec.dram_bits:
                # Vivado follows a PLL by itself, and a constraint would hide the clocks' phases from it.
                if platform.toolchain != "Vivado":
                    platform.add_clock_constraint(clock, hertz)
            elif (divisor := divisor_for(platform.default_clk_frequency, hertz)) == 1:
                m.d.comb += clock.eq(crystal.clk)
            else:
                # Any state leads back to the count, in case start-up releases its flip-flops on different clocks.
                count = Signal(range(divisor), name=f"{name}_divider")
                high = Signal(name=f"{name}_divided")
                m.d.crystal += [count.eq(Mux(count >= divisor - 1, 0, count + 1)), high.eq(count < divisor // 2)]
                m.d.comb += clock.eq(high)
                platform.add_clock_constraint(clock, hertz)
            # The synchroniser starts high, which also resets the node as the bitstream loads.
            m.submodules[f"{name}_reset"] = FFSynchronizer(pressed, reset, o_domain=name, init=1, stages=4)

    def _add_phy(self, m: Module, pins: io.PortLike, node: NodeTop) -> None:
        for name, member in PHY.members.items():
            if not name.startswith("mdio"):
                inner, pad = getattr(node.phy, name), _buffer(m, getattr(pins, name))
                m.d.comb += pad.o.eq(inner) if member.flow == Out else inner.eq(pad.i)
        mdio = _buffer(m, pins.mdio)
        m.d.comb += [mdio.o.eq(node.phy.mdio_out), mdio.oe.eq(node.phy.mdio_drive), node.phy.mdio_in.eq(mdio.i)]


def _buffer(m: Module, port: io.PortLike) -> io.Buffer:
    m.submodules += (buffer := io.Buffer(port.direction, port))
    return buffer


def _flash(m: Module, event: Value, turn: Value) -> Value:
    turns = Signal(2)
    with m.If(event):
        m.d.sync += turns.eq(0b11)
    with m.Elif(turn):
        m.d.sync += turns.eq(turns >> 1)
    return turns[0]
