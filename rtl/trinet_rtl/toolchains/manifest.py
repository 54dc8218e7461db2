"""What manifests and reports say of a build."""

import hashlib

from amaranth.back import rtlil

from trinet.core.task import node_name
from trinet.wire.node import NodeSpec
from trinet_rtl.top.chip import ChipTop


def circuit_hash(spec: NodeSpec) -> str:
    """Of the netlist that Amaranth makes, so a comment or a moved line does not change it."""
    return hashlib.sha256(rtlil.convert(ChipTop(spec), name="top", emit_src=False).encode()).hexdigest()


def describe(spec: NodeSpec) -> dict[str, object]:
    address = spec.ethernet
    return {
        "node": spec.kind,
        "node_id": node_name(spec.node_id),
        "uart": "header" if spec.flow_control else "usb",
        "baud": spec.baud,
        "actual_baud": round(spec.actual_baud),
        "baud_error_ppm": round((spec.actual_baud / spec.baud - 1) * 1e6),
        "weight_words": spec.weight_words,
        **({"ip": str(address.ip), "mac": address.mac.hex(":"), "udp_port": address.udp_port} if address else {}),
    }
