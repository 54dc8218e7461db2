"""The one description of a node. The gateware, the software node and the simulators are all made from it.

A host reads none of it: it asks the node, with INFO and DETAILS.
"""

from dataclasses import dataclass, replace
from ipaddress import IPv4Address

from trinet.core.errors import InputError
from trinet.wire import v2, v3
from trinet.wire.common import DEFAULT_NODE_ID

PROTOCOLS = ("mac32", "dot6", "resident")
PERIOD_BITS, FRACTION_BITS = 20, 4
"""The UART counts a bit's period in sixteenths of a clock."""
MIN_CLOCKS_A_BIT = 2
SAMPLING_HZ = 100_000_000
"""The clock that samples and drives Ethernet's pins. The rest of the node needs at least half of it to keep up."""
DRAM_HZ = range(50_000_000, 100_000_001)
"""The clocks at which the host's settings for the DDR3 chips hold."""


@dataclass(frozen=True)
class EthernetAddress:
    ip: IPv4Address
    mac: bytes
    udp_port: int = v2.UDP_PORT

    def __post_init__(self) -> None:
        if self.ip.is_multicast or self.ip.is_unspecified or self.ip.is_loopback or self.ip.is_reserved:
            raise InputError(f"{self.ip} cannot be a node's address")
        if len(self.mac) != 6 or self.mac[0] & 1:
            raise InputError(f"{self.mac.hex(':')} is not a unicast MAC address such as 02:00:54:52:49:4e")


@dataclass(frozen=True)
class NodeSpec:
    """The defaults are the largest node that the AX7203's block RAM holds. A key is never part of it."""

    protocols: tuple[str, ...] = PROTOCOLS
    weight_words: int = 325_632
    vector_words: int = 1024
    request_buffer: int = 3584  # bytes of unanswered requests that always fit
    dram_bits: int = 0  # the width of the DDR3 that holds the weights, or 0 for block RAM
    flow_control: bool = False  # whether the UART has RTS and CTS
    ethernet: EthernetAddress | None = None
    clock_hz: int = 100_000_000
    baud: int = 1_142_857
    node_id: int = DEFAULT_NODE_ID

    def __post_init__(self) -> None:
        if not self.protocols or self.protocols != PROTOCOLS[: len(self.protocols)]:
            raise InputError(f"each of the protocols {', '.join(PROTOCOLS)} needs those before it")
        if self.has_version_2 != (self.weight_words > 0) or (self.ethernet and not self.has_version_2):
            raise InputError("only a node with the resident protocol has weight memory, which it needs, or Ethernet")
        if self.ethernet and 2 * self.clock_hz < SAMPLING_HZ:
            raise InputError(f"Ethernet needs a clock of at least {SAMPLING_HZ / 2e6:g} MHz")
        if self.dram_bits not in (0, 16, 32):
            raise InputError("the DDR3 is 16 or 32 bits wide")
        if self.dram_bits and self.clock_hz not in DRAM_HZ:
            raise InputError(f"DDR3 needs a clock of {DRAM_HZ[0] / 1e6:g} to {DRAM_HZ[-1] / 1e6:g} MHz")
        if self.weight_words % self.burst_words:
            raise InputError(f"the memory must be whole bursts of {self.burst_words * v2.WORD_BYTES} bytes")
        period_of(self.clock_hz / self.baud)

    @property
    def burst_words(self) -> int:
        """The words that the memory gives each clock."""
        return self.dram_bits * v3.TRANSFERS_A_BURST // (8 * v2.WORD_BYTES) or 1

    @property
    def lanes(self) -> int:
        """The weights that are multiplied each clock."""
        return self.burst_words * v2.WORD_TRITS

    @property
    def vectors(self) -> int:
        """Those that share one pass over the weights."""
        return 2 if self.dram_bits else 1

    @property
    def has_dot6(self) -> bool:
        return "dot6" in self.protocols

    @property
    def has_version_2(self) -> bool:
        return "resident" in self.protocols

    @property
    def kind(self) -> str:
        if self.dram_bits:
            return "ddr3" + "-32" * (self.dram_bits == 32)
        return "ethernet" if self.ethernet else "resident" if self.has_version_2 else ("mac32", "small")[self.has_dot6]

    @property
    def period(self) -> int:
        return period_of(self.clock_hz / self.baud)

    @property
    def actual_baud(self) -> float:
        return (self.clock_hz << FRACTION_BITS) / self.period

    @property
    def limits(self) -> tuple[int, ...]:
        """The fields that INFO starts with. A DRAM's capacity reads 0 until the host has opened it."""
        sizes = self.weight_words, self.vector_words, v2.MAX_DATA, self.request_buffer
        if self.dram_bits:
            return v3.VERSION, self.lanes, v2.DIGITS, self.vectors, *sizes
        return v2.VERSION, v2.WORD_TRITS, v2.DIGITS, v2.MAX_WIDTH, *sizes

    @property
    def details(self) -> v2.Details:
        """What DETAILS says before a PHY is found or a frame is seen."""
        address = (int(self.ethernet.ip), self.ethernet.udp_port) if self.ethernet else ()
        return v2.Details(self.clock_hz, self.period, self.lanes, int(self.flow_control), *address)


def period_of(clocks_a_bit: float) -> int:
    """The nearest period that the UART can count."""
    most = (1 << PERIOD_BITS - FRACTION_BITS) - 1
    if not MIN_CLOCKS_A_BIT <= clocks_a_bit <= most:
        raise InputError(f"a UART bit must last {MIN_CLOCKS_A_BIT} to {most:,} clocks, not {clocks_a_bit:,.2f}")
    return round(clocks_a_bit * (1 << FRACTION_BITS))


def default_mac(node_id: int) -> bytes:
    """A locally administered address."""
    return b"\x02\x00" + node_id.to_bytes(4)


KINDS = {
    "mac32": NodeSpec(PROTOCOLS[:1], weight_words=0),  # the first bitstream in the field: MAC32 and SETKEY
    "small": NodeSpec(PROTOCOLS[:2], weight_words=0),
    "resident": NodeSpec(),
    "ethernet": NodeSpec(ethernet=EthernetAddress(IPv4Address("192.0.2.2"), default_mac(DEFAULT_NODE_ID))),
}
KINDS["ddr3"] = replace(KINDS["ethernet"], weight_words=1 << 27, vector_words=4096, request_buffer=15_872, dram_bits=16)
KINDS["ddr3-32"] = replace(KINDS["ddr3"], weight_words=1 << 28, dram_bits=32)
