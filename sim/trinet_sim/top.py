"""Our node as the simulators' drivers see it."""

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Module, ResetSignal, Signal
from amaranth.lib import wiring

from trinet.wire.node import NodeSpec
from trinet_rtl.lib.verilog import to_verilog
from trinet_rtl.top.node import NodeTop


class Simulated(wiring.Component):
    """Inputs and the reset pass a register, since Verilator evaluates all that an input reaches three times a clock."""

    def __init__(self, node: NodeTop) -> None:
        self._node = node
        super().__init__(node.signature)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.node = domain = ClockDomain()
        m.submodules.node = DomainRenamer("node")(self._node)
        m.d.comb += domain.clk.eq(ClockSignal())
        ports = zip(self.signature.flatten(self), self.signature.flatten(self._node), strict=True)
        inputs = [(ResetSignal(), domain.rst, 1)]
        for (_, member, outer), (_, _, inner) in ports:
            if member.flow == wiring.In:
                inputs.append((outer, inner, member.init))
            else:
                m.d.comb += outer.eq(inner)
        for outer, inner, init in inputs:
            held = Signal(len(inner), init=init, reset_less=True)
            m.d.sync += held.eq(outer)
            m.d.comb += inner.eq(held)
        return m


def simulated_verilog(spec: NodeSpec, name: str) -> str:
    return to_verilog(Simulated(NodeTop(spec, blocks=False)), name)
