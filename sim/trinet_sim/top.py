"""Our node as the simulators' drivers see it."""

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from trinet.wire import v2
from trinet.wire.node import SAMPLING_HZ, NodeSpec
from trinet_rtl.ethernet import crossing
from trinet_rtl.export.modules import to_modules
from trinet_rtl.lib.verilog import ports
from trinet_rtl.memory import litedram_core
from trinet_rtl.memory.litedram_core import BANKS, ROW_BURSTS, litedram_verilog
from trinet_rtl.top.node import NodeTop

DRAM = "dram__"


class Simulated(wiring.Component):
    """Inputs and the reset pass a register, since Verilator evaluates all that an input reaches three times a clock."""

    def __init__(self, spec: NodeSpec) -> None:
        self._node = NodeTop(spec, blocks=False)
        self._has_two_clocks = bool(spec.ethernet) and spec.clock_hz != SAMPLING_HZ
        super().__init__(dict(self._node.signature.members) | ({"sampling_clk": In(1)} if self._has_two_clocks else {}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.node = domain = ClockDomain()
        m.submodules.node = DomainRenamer("node")(self._node)
        m.d.comb += domain.clk.eq(ClockSignal())
        if self._has_two_clocks:
            m.domains += (sampling := ClockDomain(crossing.DOMAIN))
            m.d.comb += [sampling.clk.eq(self.sampling_clk), sampling.rst.eq(domain.rst)]
        inputs = [("rst", ResetSignal(), domain.rst, 1)]
        for (name, member, inner), (_, _, outer) in zip(ports(self._node), ports(self), strict=False):
            if member.flow == wiring.Out:
                m.d.comb += outer.eq(inner)
            elif name.startswith(DRAM):
                m.d.comb += inner.eq(outer)
            else:
                inputs.append((name, outer, inner, member.init))
        for name, outer, inner, init in inputs:
            held = Signal(len(inner), init=init, reset_less=True)
            m.d[crossing.DOMAIN if self._has_two_clocks and name.startswith("phy__rx") else "sync"] += held.eq(outer)
            m.d.comb += inner.eq(held)
        return m


def simulated_verilog(spec: NodeSpec, name: str, sleeps: bool = False) -> str:
    """By our own writer, whose one process a module simulates several times faster than Yosys's one a register."""
    design = Simulated(spec)
    if not spec.dram_bits:
        return "".join(to_modules(design, name, sleeps).values())
    outer, wires, joints = ["input clk", "input rst"], [], [".sys_clk(clk)", ".sys_rst(rst)"]
    for port, member, value in ports(design):
        if not port.startswith(DRAM):
            outer.append(f"{'input' if member.flow == In else 'output'} [{len(value) - 1}:0] {port}")
        elif not port.endswith("is_model"):
            wires.append(f"wire [{len(value) - 1}:0] {port};")
            joints.append(f".{port.removeprefix(DRAM).replace('__', '_')}({port})")
    return f"""{"".join(to_modules(design, "trinet_registered").values())}{litedram_verilog(spec, model=True)}
module {name} ({", ".join(outer)});
  {" ".join(wires)}
  trinet_registered node (.*, .{DRAM}is_model(1'b1));
  {litedram_core.MODULE} dram ({", ".join(joints)});
{_preloading(spec)}
endmodule
"""


def _preloading(spec: NodeSpec) -> str:
    """LiteDRAM's model has an array for each bank, and addresses go by row, bank and column."""
    row_bytes = ROW_BURSTS * spec.burst_words * v2.WORD_BYTES
    banks = (f"dram.mem{f'_{bank}' * (bank > 0)}" for bank in range(BANKS))
    return f"""
  string path;
  integer file, got = {row_bytes};
  initial if ($value$plusargs("preload=%s", path)) begin
    file = $fopen(path, "rb");
    for (integer at = 0; got == {row_bytes}; at += {ROW_BURSTS}) begin
      {" ".join(f"got = $fread({bank}, file, at, {ROW_BURSTS});" for bank in banks)}
    end
  end"""
