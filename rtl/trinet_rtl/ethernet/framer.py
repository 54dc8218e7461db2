"""Puts the headers on a reply."""

import struct

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire.node import EthernetAddress
from trinet_rtl.ethernet import packets
from trinet_rtl.ethernet.packets import DESCRIPTOR, ECHO_PAYLOAD, ETHERNET_HEADER, HEADERS, IP_HEADER, PacketKind
from trinet_rtl.lib.pipeline import registered

TIME_TO_LIVE = 64
SETTLE_CLOCKS = 7
"""For the lengths and checksums to pass through their registers."""


def _constant(text: bytes) -> Value:
    return Const(int.from_bytes(text, "little"), 8 * len(text))


def _swapped(word: Value) -> Value:
    """Sixteen bits, between a number and the wire's order."""
    return Cat(word[8:16], word[:8])


def _folded(m: Module, total: Value) -> Value:
    """A sum in sixteen bits of ones' complement."""
    once = registered(m, total[:16] + total[16:])
    return registered(m, once[:16] + once[16])[:16]


class Framer(wiring.Component):
    """Its frame's bytes may be taken no faster than every fourth clock. UDP's checksum is left out, as IPv4 allows."""

    replies: In(stream.Signature(DESCRIPTOR))  # one descriptor for each frame to send
    payload: In(stream.Signature(8))  # its payload, which must all be there
    frame: Out(stream.Signature(8))  # headers and payload
    last: Out(1)  # the byte on offer ends the frame

    def __init__(self, address: EthernetAddress) -> None:
        self._address = address
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reply = Signal(DESCRIPTOR)
        at = Signal(11)
        settle = Signal(range(SETTLE_CLOCKS + 1))
        header_size = registered(m, Mux(reply.kind == PacketKind.ECHO, ECHO_PAYLOAD, HEADERS))
        size = registered(m, header_size + reply.length[:11])
        headers = [registered(m, header.word_select(at[:6], 8)) for header in self._headers(m, reply, size)]
        in_header = registered(m, at < header_size)
        m.d.sync += [
            self.frame.payload.eq(Mux(in_header, Array(headers)[reply.kind[:2]], self.payload.payload)),
            self.last.eq(registered(m, at + 1) == size),
        ]
        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += self.replies.ready.eq(1)
                m.d.sync += [reply.eq(self.replies.payload), at.eq(0), settle.eq(0)]
                with m.If(self.replies.valid):
                    m.next = "SETTLE"
            with m.State("SETTLE"):
                m.d.sync += settle.eq(settle + 1)
                with m.If(settle == SETTLE_CLOCKS):
                    m.next = "SEND"
            with m.State("SEND"):
                m.d.comb += self.frame.valid.eq(1)
                with m.If(self.frame.ready):
                    m.d.comb += self.payload.ready.eq(~in_header)
                    m.d.sync += at.eq(at + 1)
                    with m.If(self.last):
                        m.next = "IDLE"
        return m

    def _headers(self, m: Module, reply: Signal, size: Value) -> list[Value]:
        """In the order of `PacketKind`."""
        mac, ip = _constant(self._address.mac), _constant(self._address.ip.packed)
        ip_length = registered(m, size - ETHERNET_HEADER, range(1 << 16))
        protocol = registered(m, Mux(reply.kind == PacketKind.UDP, packets.UDP, packets.ICMP), range(256))
        first, middle = b"\x45\x00", bytes([0, 0, 0x40, 0, TIME_TO_LIVE])  # no identification, don't fragment
        fixed = sum(struct.unpack(">6H", first + middle + b"\0" + self._address.ip.packed))
        peer = registered(m, _swapped(reply.ip[:16]) + _swapped(reply.ip[16:]))
        checksum = ~_folded(m, registered(m, peer + registered(m, ip_length + registered(m, protocol + fixed))))
        ip_header = Cat(
            *(reply.mac, mac, _constant(b"\x08\x00" + first), _swapped(ip_length)),
            *(_constant(middle), protocol, _swapped(checksum), ip, reply.ip),
        )
        # An echo's reply differs from it only in its type, 0 in place of 8.
        echo_checksum = _folded(m, _swapped(reply.port) + 0x0800)
        udp_length = registered(m, ip_length - IP_HEADER)
        return [
            Cat(reply.mac, mac, _constant(packets.ARP_PREFIX + b"\0\2"), mac, ip, reply.mac, reply.ip),
            Cat(ip_header, Const(0, 16), _swapped(echo_checksum)),
            Cat(
                ip_header, _constant(self._address.udp_port.to_bytes(2)), reply.port, _swapped(udp_length), Const(0, 16)
            ),
        ]
