"""What a node says of itself, for `trinet info`."""

from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import Any

from trinet.core.errors import CheckError, InputError, LinkError
from trinet.core.task import node_name
from trinet.diagnose.examiner import MissingAnswer, Violation
from trinet.diagnose.v2_examiner import COUNTERS
from trinet.diagnose.v3_examiner import V3Examiner, examiner_for
from trinet.engine.version_3 import Version3Engine
from trinet.session.bring_up import Eye, eyes_in, margins_in_words
from trinet.session.channel import DEFAULT_TIMEOUT
from trinet.session.session import Session
from trinet.wire import v2, v3
from trinet.wire.common import Op
from trinet.wire.node import FRACTION_BITS, PROTOCOLS

LINK_UP = 1 << 2
SPEEDS = {
    8: "100 Mbit/s full duplex",
    7: "100 Mbit/s half duplex",
    6: "10 Mbit/s full duplex",
    5: "10 Mbit/s half duplex",
}
"""By the bit of IEEE 802.3's register 5 with which the far end offers each, the preferred one first."""


def describe(session: Session, test_memory: bool = False) -> dict[str, Any]:
    """Every answer's tag is checked, though nothing can check the figures."""
    session.open()
    identity = session.identity
    assert identity.signer
    if test_memory:
        if not identity.info or identity.info.version != v3.VERSION:
            raise InputError(f"{session.peer} has no DRAM to test")
        Version3Engine(session, afresh=True)
        session.greet_again()
        session.open()
    protocols = PROTOCOLS if identity.info else PROTOCOLS[: 1 + bool(identity.has_dot6)]
    found = {"answerer": session.link.answerer, "node_id": node_name(identity.signer.node_id), "protocols": protocols}
    if identity.info is None:
        return found
    info, timeout = identity.info, session.policy.timeout or DEFAULT_TIMEOUT
    node = examiner_for(session.link, info.version, identity.signer.node_id, identity.signer.key, timeout)
    node.state = info
    try:
        details = node.ask_details()
        dram = node.ask_memory(Op.SETUP) if isinstance(node, V3Examiner) else None
    except Violation as violation:
        raise (LinkError if isinstance(violation, MissingAnswer) else CheckError)(str(violation)) from None
    sizes = {name: getattr(info, name) for name in ("version", "weight_words", "vector_words", *COUNTERS)}
    if dram:
        lanes = [eye._asdict() | {"margin_ps": eye.margin_ps} for eye in eyes_in(dram.notes)]
        sizes |= {"weight_words": dram.dram_words, "dram": {"open": bool(info.weight_words), "lanes": lanes}}
    return found | sizes | (_from_details(details) if details else {})


def _from_details(details: v2.Details) -> dict[str, Any]:
    baud = round((details.clock_hz << FRACTION_BITS) / max(details.bit_period, 1))
    found = {
        "clock_hz": details.clock_hz,
        "baud": baud,
        "lanes": details.lanes,
        "flow_control": bool(details.flow_control),
    }
    if not details.ip:
        return found
    phy = None
    if details.phy_address != v2.NO_PHY:
        link_up = bool(details.phy_status & LINK_UP)
        offered = [speed for bit, speed in SPEEDS.items() if details.partner_abilities >> bit & 1]
        speed = offered[0] if link_up and offered else None
        phy = {"address": details.phy_address, "id": f"0x{details.phy_id:08X}", "link_up": link_up, "speed": speed}
    frames = {
        name.removeprefix("frames_"): count for name, count in details._asdict().items() if name.startswith("frames_")
    }
    address = {"ip": str(IPv4Address(details.ip)), "udp_port": details.udp_port}
    return found | {"ethernet": address | {"phy": phy, "frames": frames}}


def in_words(node: dict[str, Any]) -> Iterator[str]:
    yield f"node {node['node_id']}, on {node['answerer']}"
    yield f"protocols: {', '.join(node['protocols'])}"
    if "weight_words" in node:
        weights, columns = (node[name] * v2.WORD_TRITS for name in ("weight_words", "vector_words"))
        yield f"memory: {weights:,} weights, in rows of up to {columns:,}"
        if dram := node.get("dram"):
            margins = margins_in_words([Eye(*(lane[name] for name in Eye._fields)) for lane in dram["lanes"]])
            state = f"open, with margins of {margins}" if margins else "open, as a model that needs no levelling"
            yield f"DDR3: {state if dram['open'] else 'closed; the first work, or --test-memory, starts and tests it'}"
        yield f"errors: {', '.join(f'{node[name]} ' + name.replace('_', ' ') for name in COUNTERS)}"
    if "clock_hz" in node:
        yield f"clock: {node['clock_hz'] / 1e6:g} MHz, at {node['lanes']} weights a clock"
        yield f"UART: {node['baud']:,} baud{', with RTS/CTS' * node['flow_control']}"
    if ethernet := node.get("ethernet"):
        yield f"Ethernet: {ethernet['ip']}, UDP port {ethernet['udp_port']}"
        if phy := ethernet["phy"]:
            link = f"link up, {phy['speed'] or 'speed unknown'}" if phy["link_up"] else "link down"
            yield f"PHY: id {phy['id']} at address {phy['address']}, {link}"
        else:
            yield "PHY: none answers on MDIO"
        yield "frames: " + ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in ethernet["frames"].items())
