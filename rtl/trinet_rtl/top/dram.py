"""LiteDRAM on a 7-series chip: its PLL, its delay reference and its pins."""

from itertools import product

from amaranth import ClockDomain, ClockSignal, Instance, Module, ResetSignal, Signal, Value
from amaranth.lib import io, wiring
from amaranth.lib.cdc import FFSynchronizer

from trinet.core.errors import InputError
from trinet.wire.node import DRAM_HZ, SAMPLING_HZ, NodeSpec
from trinet_rtl.lib.verilog import ports
from trinet_rtl.memory.litedram_core import DELAY_HZ, MODULE, pad_widths

VCO_HZ = range(1_600_000_000, 799_999_999, -DELAY_HZ)
"""Those within the PLL's range that also divide to the delay reference and to Ethernet's clock."""
PLL_CLOCKS = {
    hertz: vco
    for vco, divisor in product(reversed(VCO_HZ), range(2, 9))
    if (hertz := round(vco / 4 / divisor)) in DRAM_HZ
}
"""Each clock that the node can have, with the fastest VCO that gives it."""
DELAY_RESET_CLOCKS = 16
"""IDELAYCTRL needs 60 ns of reset once its clock is steady."""


def pll_for(clock_hz: float, tolerance: float) -> tuple[int, int]:
    """The VCO's frequency, and the node's clock that it gives. The memory's is four times that."""
    hertz = min(PLL_CLOCKS, key=lambda hertz: abs(hertz - clock_hz))
    if abs(hertz / clock_hz - 1) > tolerance:
        possible = ", ".join(f"{hertz / 1e6:.3g}" for hertz in sorted(PLL_CLOCKS))
        raise InputError(f"the PLL cannot make {clock_hz / 1e6:g} MHz for DDR3; it makes {possible} MHz")
    return PLL_CLOCKS[hertz], hertz


def add_pll(m: Module, crystal: Value, crystal_hz: float, clocks: dict[str, tuple[Signal, int]]) -> Value:
    """Drive these domains' clocks, and add the memory's. Gives what is high until they are steady."""
    node_hz = clocks["sync"][1]
    vco, _ = pll_for(node_hz, 0)
    if vco % crystal_hz or any(hertz not in (node_hz, SAMPLING_HZ) for _, hertz in clocks.values()):
        raise InputError(f"the PLL cannot make {vco / 1e6:g} MHz from a crystal of {crystal_hz / 1e6:g}")
    outputs = [(clock, hertz, 0.0) for clock, hertz in clocks.values()]
    # A write's strobe comes a quarter of a period after its data.
    for name, hertz, phase in ("sys4x", 4 * node_hz, 0.0), ("sys4x_dqs", 4 * node_hz, 90.0), ("delay", DELAY_HZ, 0.0):
        m.domains += (domain := ClockDomain(name, reset_less=True))
        outputs.append((domain.clk, hertz, phase))
    feedback = Signal()
    locked = Signal()
    pins = {"i_CLKIN1": crystal, "i_CLKFBIN": feedback, "o_CLKFBOUT": feedback, "o_LOCKED": locked}
    pins |= {"i_CLKINSEL": 1, "i_RST": 0, "i_PWRDWN": 0, "p_STARTUP_WAIT": "FALSE", "p_DIVCLK_DIVIDE": 1}
    pins |= {"p_CLKIN1_PERIOD": 1e9 / crystal_hz, "p_CLKFBOUT_MULT": round(vco / crystal_hz)}
    for index, (clock, hertz, phase) in enumerate(outputs):
        unbuffered = Signal(name=f"pll_output_{index}")
        pins |= {f"p_CLKOUT{index}_DIVIDE": round(vco / hertz), f"p_CLKOUT{index}_PHASE": phase}
        pins[f"o_CLKOUT{index}"] = unbuffered
        m.submodules[f"pll_buffer_{index}"] = Instance("BUFG", i_I=unbuffered, o_O=clock)
    m.submodules.pll = Instance("PLLE2_ADV", **pins)
    delay_reset = Signal()
    m.submodules.delay_reset = FFSynchronizer(~locked, delay_reset, o_domain="delay", init=1, stages=DELAY_RESET_CLOCKS)
    m.submodules.delay_control = Instance("IDELAYCTRL", i_REFCLK=ClockSignal("delay"), i_RST=delay_reset, a_keep="TRUE")
    return delay_reset


def add_litedram(m: Module, spec: NodeSpec, node: wiring.Component, pads: io.PortLike) -> None:
    joints = [("i", "sys_clk", ClockSignal()), ("i", "sys_rst", ResetSignal())]
    joints += [("i", f"{name}_clk", ClockSignal(name)) for name in ("sys4x", "sys4x_dqs")]
    for name, member, port in ports(node.dram):
        if name != "is_model":
            joints.append(("i" if member.flow == wiring.Out else "o", name.replace("__", "_"), port))
    for name in pad_widths(spec.dram_bits):
        pair, side = name[:-2], name[-1]
        pad = getattr(getattr(pads, pair), side) if pair in ("clk", "dqs") else getattr(pads, name).io
        joints.append(("io" if name.startswith("dq") else "o", name, pad))
    m.submodules.litedram = Instance(MODULE, *joints)
