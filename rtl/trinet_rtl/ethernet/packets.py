"""What the node remembers of a packet in order to reply."""

from enum import IntEnum

from amaranth.lib import data

MIN_FRAME = 64
MAX_FRAME = 1518
FCS_SIZE = 4
ETHERNET_HEADER = 14
IP_HEADER = 20
HEADERS = 42
"""Ethernet, IP and UDP headers; or Ethernet and ARP."""
ECHO_PAYLOAD = 38
"""Where an echo's identifier starts. From there on, the reply is a copy."""
ARP_PREFIX = bytes.fromhex("0806 0001 0800 06 04")
ICMP, UDP = 1, 17


class PacketKind(IntEnum):
    ARP = 0
    ECHO = 1
    UDP = 2


DESCRIPTOR = data.StructLayout(
    {
        "kind": 8,
        "length": 16,  # of the payload
        # The sender's, with their bytes in the order of the wire:
        "mac": 48,
        "ip": 32,
        "port": 16,  # or an echo's checksum
    }
)
DESCRIPTOR_SIZE = DESCRIPTOR.size // 8
SENDER_AT = 3
