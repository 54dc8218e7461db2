"""Checks each frame as it passes, and queues the few that the node must answer."""

from collections.abc import Mapping

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet.wire.common import MAGIC, Op
from trinet.wire.node import EthernetAddress
from trinet_rtl.ethernet import packets
from trinet_rtl.ethernet.packets import ETHERNET_HEADER, HEADERS, IP_HEADER, PacketKind
from trinet_rtl.lib.pipeline import registered
from trinet_rtl.lib.request_queue import WRITING

PROTOCOL_AT = 23
TRANSPORT_AT = ETHERNET_HEADER + IP_HEADER
REQUEST_AT = HEADERS + len(MAGIC)
UNFRAGMENTED: dict[int, int | str] = {20: "0-000000", 21: 0}


def _spelling(start: int, text: bytes) -> dict[int, int | str]:
    return dict(enumerate(text, start))


class Classifier(wiring.Component):
    """Queues ARP requests, pings and datagrams for this node, each as a descriptor and a payload.

    Bytes must be at least four clocks apart. IP options and fragments are dropped, as is a frame that finds no room.
    """

    bytes: In(stream.Signature(8, always_ready=True))  # a frame, with its check sequence
    end: In(1)  # the frame is over
    intact: In(1)  # its check sequence was right
    queue: Out(WRITING)  # each frame that needs a reply
    overrun: Out(1)  # such a frame found no room
    ignored: Out(1)  # an intact frame needed no reply

    def __init__(self, address: EthernetAddress) -> None:
        self._address = address
        self._at = Signal(12)
        self._restart = Signal()
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        at, mac, ip = self._at, self._address.mac, self._address.ip.packed
        with m.If(self._restart):
            m.d.sync += at.eq(0)
        with m.Elif(self.bytes.valid & ~at[-1]):
            m.d.sync += at.eq(at + 1)
        to_us, to_all = self._matches(m, _spelling(0, mac)), self._matches(m, _spelling(0, b"\xff" * 6))
        from_one = self._matches(m, {6: "-------0"})
        is_arp = self._matches(m, _spelling(12, packets.ARP_PREFIX + b"\0\1") | _spelling(38, ip))
        is_ip = self._matches(m, _spelling(12, b"\x08\x00\x45") | UNFRAGMENTED | _spelling(30, ip))
        is_echo = self._matches(m, {PROTOCOL_AT: packets.ICMP, 34: 8, 35: 0})
        is_udp = self._matches(
            m,
            {PROTOCOL_AT: packets.UDP} | _spelling(36, self._address.udp_port.to_bytes(2)) | _spelling(HEADERS, MAGIC),
        )
        is_info, unchecked = self._matches(m, {REQUEST_AT: Op.INFO}), self._matches(m, {40: 0, 41: 0})

        ip_length, udp_length = self._field(m, 16), self._field(m, 38)
        ip_end = registered(m, ip_length + ETHERNET_HEADER)
        in_ip = registered(m, at < ip_end)
        header_sums_up = self._sums_up(m, self._within(m, ETHERNET_HEADER, TRANSPORT_AT), 0)
        # UDP's checksum also covers the protocol, the addresses, and its length a second time.
        pseudo_header = self._within(m, 26, TRANSPORT_AT) & is_udp
        protocol = self._within(m, PROTOCOL_AT, PROTOCOL_AT + 1) & (self.bytes.payload == packets.UDP)
        transport = protocol | pseudo_header | (self._within(m, TRANSPORT_AT, None) & in_ip)
        transport_sums_up = self._sums_up(m, transport, self._within(m, 38, 40) & is_udp)

        # INFO needs no tag, so it must be as long as its answer: then nobody can use the node to amplify traffic.
        least = 8 + Mux(is_udp, Mux(is_info, v2.INFO_ANSWER_SIZE, v2.REQUEST_OVERHEAD), 0)
        fits = registered(m, ip_length >= registered(m, least + IP_HEADER))
        whole = registered(m, at >= registered(m, ip_end + packets.FCS_SIZE))
        ip_good = registered(m, to_us & is_ip & header_sums_up & fits & whole)
        udp_agrees = registered(m, registered(m, udp_length + IP_HEADER) == ip_length)
        payload_good = (is_echo & transport_sums_up) | (is_udp & udp_agrees & (transport_sums_up | unchecked))
        sized = registered(m, (at >= packets.MIN_FRAME) & (at <= packets.MAX_FRAME))
        wanted = registered(m, sized & from_one & ((is_arp & (to_us | to_all)) | (ip_good & payload_good)))

        keep = self._within(m, 6, 12) | Mux(
            is_ip,
            self._within(m, 26, 30)
            | (is_echo & self._within(m, packets.ECHO_PAYLOAD - 2, packets.MAX_FRAME) & in_ip)
            | (is_udp & (self._within(m, 34, 36) | (self._within(m, REQUEST_AT, packets.MAX_FRAME) & in_ip))),
            is_arp & self._within(m, 28, 34),
        )
        kind = Mux(is_arp, PacketKind.ARP, Mux(is_udp, PacketKind.UDP, PacketKind.ECHO))
        self._enqueue(m, registered(m, keep), wanted, registered(m, kind, range(256)))
        return m

    def _enqueue(self, m: Module, keep: Value, wanted: Value, kind: Value) -> None:
        """Write the kept bytes as they pass. If the frame proves good, put its kind and length ahead of them."""
        queue = self.queue
        dropped = Signal()
        settle = Signal(3)
        with m.FSM():
            with m.State("RESTART"):
                m.d.comb += self._restart.eq(1)
                m.d.sync += [queue.offset.eq(packets.SENDER_AT), dropped.eq(0)]
                m.next = "KEEP"
            with m.State("KEEP"):
                m.d.comb += queue.byte.eq(self.bytes.payload)
                with m.If(self.bytes.valid & keep):
                    m.d.comb += queue.put.eq(~queue.full & ~dropped)
                    m.d.sync += [queue.offset.eq(queue.offset + 1), dropped.eq(dropped | queue.full)]
                with m.If(self.end):
                    m.d.sync += queue.length.eq(queue.offset - packets.DESCRIPTOR_SIZE)
                    m.next = "SETTLE"
            with m.State("SETTLE"):
                m.d.sync += settle.eq(settle + 1)
                with m.If(settle.all()):
                    m.d.comb += [
                        self.overrun.eq(wanted & self.intact & dropped),
                        self.ignored.eq(~wanted & self.intact),
                    ]
                    m.d.sync += queue.offset.eq(0)
                    m.next = "RESTART"
                    with m.If(wanted & self.intact & ~dropped):
                        m.next = "DESCRIBE"
            with m.State("DESCRIBE"):
                m.d.comb += [queue.put.eq(1), queue.byte.eq(Cat(kind, queue.length).word_select(queue.offset[:2], 8))]
                m.d.sync += queue.offset.eq(queue.offset + 1)
                with m.If(queue.offset[:2] == packets.SENDER_AT - 1):
                    m.d.comb += queue.commit.eq(1)
                    m.next = "RESTART"

    def _within(self, m: Module, start: int, stop: int | None) -> Value:
        return registered(m, (self._at >= start) & (True if stop is None else self._at < stop))

    def _matches(self, m: Module, pattern: Mapping[int, int | str]) -> Signal:
        """High for as long as the frame has agreed with these bytes."""
        agrees = Signal()
        differs = Signal()
        with m.Switch(self._at):
            for offset, byte in pattern.items():
                with m.Case(offset):
                    m.d.comb += differs.eq(~self.bytes.payload.matches(byte))
        m.d.sync += agrees.eq(self._restart | (agrees & ~registered(m, self.bytes.valid & differs)))
        return agrees

    def _field(self, m: Module, offset: int) -> Signal:
        value = Signal(16)
        with m.If(self.bytes.valid & self._within(m, offset, offset + 2)):
            m.d.sync += value.eq(Cat(self.bytes.payload, value[:8]))
        return value

    def _sums_up(self, m: Module, counted: Value, twice: Value | int) -> Value:
        """Whether the ones' complement sum of the counted bytes is all ones, as a right checksum makes it."""
        byte = self.bytes.payload
        total = Signal(17)
        word = Mux(self._at[0], byte, byte << 8)[:16]
        term = registered(m, Mux(self.bytes.valid & counted, Mux(twice, word.rotate_left(1), word), 0))
        m.d.sync += total.eq(Mux(self._restart, 0, total[:16] + total[16] + term))
        return registered(m, total == 0xFFFF)
