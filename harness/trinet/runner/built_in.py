"""The nodes that need no board. A port names one as ENGINE, or as ENGINE:KIND."""

from dataclasses import replace

from trinet.core.errors import InputError
from trinet.link.base import LocalLink
from trinet.link.in_process import VirtualLink, VirtualNetwork
from trinet.virtual.node import VirtualNode
from trinet.wire.node import KINDS, NodeSpec

ENGINES = ("virtual", "verilator", "icarus")


class RoomySpec(NodeSpec):
    """The DDR3 node with 4 GiB and long passes, which no board has. Its memory grows as it is written."""

    @property
    def vectors(self) -> int:
        return 64


ROOMY = RoomySpec(**vars(replace(KINDS["ddr3"], weight_words=1 << 30, vector_words=1 << 15)))


def is_built_in(port: object) -> bool:
    return isinstance(port, str) and port.partition(":")[0] in ENGINES


def built_in_link(port: str, node_id: int, usual_kind: str | None) -> LocalLink:
    """The UART of a node with no key. With no kind at all, it is `ROOMY` in software, and `resident` in RTL."""
    engine, named, kind = port.partition(":")
    if named and kind not in KINDS:
        raise InputError(f"{port} names no kind of node; after {engine}: comes one of {', '.join(KINDS)}")
    is_roomy = engine == "virtual" and not (kind or usual_kind)
    spec = replace(ROOMY if is_roomy else KINDS[kind or usual_kind or "resident"], node_id=node_id)
    if engine == "virtual":
        link = VirtualLink(node := VirtualNode(spec, is_model=is_roomy))
        link.network = VirtualNetwork(node.datagram) if spec.ethernet else None
        return link
    from trinet_sim.ethernet import EthernetNode
    from trinet_sim.port import simulated_node

    return EthernetNode(spec).uart if spec.ethernet and engine == "verilator" else simulated_node(engine, spec)
