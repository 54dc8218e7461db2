"""The node for use in someone else's design."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from trinet.wire.node import NodeSpec
from trinet_rtl.ethernet.port import PHY
from trinet_rtl.top.node import PORTS, NodeTop


class StandaloneNode(wiring.Component):
    """A TRI-NET node: it multiplies ternary weights for a host, and signs each answer. See docs/export.md."""

    def __init__(self, spec: NodeSpec, blocks: bool = False) -> None:
        self._node = NodeTop(spec, blocks)
        ports = {name: port for name, port in PORTS.items() if spec.flow_control or name not in ("cts_n", "rts_n")}
        super().__init__(ports | ({f"phy_{name}": port for name, port in PHY.members.items()} if spec.ethernet else {}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.top = node = self._node
        for name, member in self.signature.members.items():
            inner = getattr(node.phy, name.removeprefix("phy_")) if name.startswith("phy_") else getattr(node, name)
            m.d.comb += getattr(self, name).eq(inner) if member.flow == Out else inner.eq(getattr(self, name))
        return m
