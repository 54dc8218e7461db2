"""What a bitstream is built with. A key is never among it."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address

from trinet.core.errors import InputError
from trinet.core.task import node_name
from trinet.wire.common import DEFAULT_NODE_ID
from trinet.wire.node import WEIGHT_WORDS
from trinet.wire.v2 import UDP_PORT
from trinet_rtl.baud import CLOCK_HZ, DEFAULT_BAUD, actual_baud, period_of

NODES = ("small", "resident", "ethernet")
UARTS = ("usb", "header")
BAUDS = range(2400, 12_000_001)


@dataclass(frozen=True)
class BuildOptions:
    node: str = "resident"
    baud: int = DEFAULT_BAUD
    node_id: int = DEFAULT_NODE_ID
    uart: str = "usb"
    ip: IPv4Address | None = None
    mac: str | None = None
    """By default a locally administered one that ends in the node id."""
    udp_port: int = UDP_PORT
    weight_words: int = WEIGHT_WORDS

    def __post_init__(self) -> None:
        if self.node not in NODES or self.uart not in UARTS:
            raise InputError(f"the node is one of {', '.join(NODES)}, and the UART one of {', '.join(UARTS)}")
        if self.baud not in BAUDS:
            raise InputError(f"the baud rate must be in {BAUDS[0]:,}..{BAUDS[-1]:,}")
        if (self.node == "ethernet") != (self.ip is not None) or (self.mac and not self.ip):
            raise InputError("--node ethernet needs --ip, and only it takes --ip and --mac")
        if self.ip and (self.ip.is_multicast or self.ip.is_unspecified or self.ip.is_loopback or self.ip.is_reserved):
            raise InputError(f"{self.ip} cannot be a node's address")
        if self.mac and not re.fullmatch(r"[0-9a-f][02468ace]([:-][0-9a-f]{2}){5}", self.mac, re.IGNORECASE):
            raise InputError(f"{self.mac} is not a unicast MAC address such as 02:00:54:52:49:4e")

    @property
    def period(self) -> int:
        return period_of(CLOCK_HZ / self.baud)

    @property
    def mac_bytes(self) -> bytes:
        return bytes.fromhex(re.sub("[:-]", "", self.mac)) if self.mac else b"\x02\x00" + self.node_id.to_bytes(4)

    def describe(self) -> dict[str, object]:
        baud = actual_baud(self.period)
        network = {"ip": str(self.ip), "mac": self.mac_bytes.hex(":"), "udp_port": self.udp_port} if self.ip else {}
        return {
            "node": self.node,
            "node_id": node_name(self.node_id),
            "uart": self.uart,
            "baud": self.baud,
            "actual_baud": round(baud),
            "baud_error_ppm": round((baud / self.baud - 1) * 1e6),
            "weight_words": 0 if self.node == "small" else self.weight_words,
            **network,
        }
