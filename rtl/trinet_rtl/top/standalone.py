"""The node for use in someone else's design."""

from amaranth import Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from trinet.wire.node import NodeSpec
from trinet_rtl.lib.verilog import ports
from trinet_rtl.top.node import NodeTop


class StandaloneNode(wiring.Component):
    """A TRI-NET node: it multiplies ternary weights for a host, and signs each answer. See docs/export.md."""

    def __init__(self, spec: NodeSpec, blocks: bool = False) -> None:
        self._node = NodeTop(spec, blocks)
        fixed = "period", "node_id", *(() if spec.flow_control else ("cts_n", "rts_n"))
        kept = [(name.replace("__", "_"), kind, port) for name, kind, port in ports(self._node) if name not in fixed]
        self._inner: dict[str, Value] = {name: port for name, _, port in kept}
        super().__init__({name: member.flow(len(port), init=port.init) for name, member, port in kept})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.top = self._node
        for name, member in self.signature.members.items():
            outer, inner = getattr(self, name), self._inner[name]
            m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)
        return m
