"""The network side of the node, from the PHY's pins to the core."""

from amaranth import Cat, Module, Mux
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2
from trinet.wire.node import SAMPLING_HZ, EthernetAddress
from trinet_rtl.ethernet.classifier import Classifier
from trinet_rtl.ethernet.crossing import CrossingReceiver, CrossingTransmitter
from trinet_rtl.ethernet.framer import Framer
from trinet_rtl.ethernet.packets import DESCRIPTOR_SIZE
from trinet_rtl.ethernet.phy_setup import PhySetup
from trinet_rtl.ethernet.replier import Replier
from trinet_rtl.ethernet.rgmii import RgmiiReceiver, RgmiiTransmitter
from trinet_rtl.lib.fifo import ByteFifo
from trinet_rtl.lib.pipeline import counted
from trinet_rtl.lib.request_queue import READING, RequestQueue

SEND_QUEUE = 2048
PHY = wiring.Signature(
    {
        "rx_clk": In(1),  # 25 MHz from the PHY, sampled as data
        "rx_ctl": In(1),  # a frame is arriving
        "rx_data": In(4),  # its next nibble
        "tx_clk": Out(1),  # 25 MHz to the PHY
        "tx_ctl": Out(1),  # a frame is leaving
        "tx_data": Out(4),  # its next nibble
        "reset_n": Out(1),  # low resets the PHY
        "mdc": Out(1),  # the management bus's clock
        "mdio_out": Out(1, init=1),  # its data line, as we drive it
        "mdio_drive": Out(1),  # we drive it
        "mdio_in": In(1),  # as we read it
    }
)
STATUS = data.StructLayout(
    {name: 8 * size for name, size in v2.DETAILS.sizes.items() if name.startswith(("phy_", "partner_", "frames_"))}
)


class EthernetPort(wiring.Component):
    """Answers ARP and ping itself. It only ever replies, so it needs no ARP table and no gateway.

    Unless `clock_hz` is 100 MHz, it needs that clock too, as the domain `sampling`.
    """

    phy: Out(PHY)  # the PHY's pins
    requests: Out(READING)  # the payload of each datagram, without its magic
    answers: In(stream.Signature(8))  # the core's answer to it
    overrun: Out(1)  # a frame for this node found no room
    status: Out(STATUS)  # these fields of the answer to DETAILS

    def __init__(self, address: EthernetAddress, queue_size: int, clock_hz: int) -> None:
        self._address, self._queue_size, self._one_clock = address, queue_size, clock_hz == SAMPLING_HZ
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.setup = setup = PhySetup()
        m.submodules.receiver = receiver = RgmiiReceiver() if self._one_clock else CrossingReceiver()
        m.submodules.classifier = classifier = Classifier(self._address)
        m.submodules.queue = queue = RequestQueue(self._queue_size, DESCRIPTOR_SIZE)
        m.submodules.replier = replier = Replier()
        m.submodules.payloads = payloads = ByteFifo(SEND_QUEUE)
        m.submodules.framer = framer = Framer(self._address)
        m.submodules.transmitter = transmitter = RgmiiTransmitter() if self._one_clock else CrossingTransmitter()
        wiring.connect(m, receiver.bytes, classifier.bytes)
        wiring.connect(m, classifier.queue, queue.writing)
        wiring.connect(m, queue.reading, replier.queue)
        wiring.connect(m, replier.requests, wiring.flipped(self.requests))
        wiring.connect(m, wiring.flipped(self.answers), replier.answers)
        wiring.connect(m, replier.payload, payloads.writing)
        wiring.connect(m, payloads.reading, framer.payload)
        wiring.connect(m, replier.replies, framer.replies)
        wiring.connect(m, framer.frame, transmitter.bytes)
        m.d.comb += [
            *(getattr(self.phy, pin).eq(getattr(setup, pin)) for pin in ("reset_n", "mdc", "mdio_out", "mdio_drive")),
            setup.mdio_in.eq(self.phy.mdio_in),
            *(getattr(receiver, name).eq(getattr(self.phy, f"rx_{name}")) for name in ("ctl", "data")),
            *(getattr(self.phy, f"tx_{name}").eq(getattr(transmitter, name)) for name in ("ctl", "data")),
            receiver.phy_clk.eq(self.phy.rx_clk),
            self.phy.tx_clk.eq(transmitter.phy_clk),
            classifier.end.eq(receiver.end),
            classifier.intact.eq(receiver.intact),
            transmitter.last.eq(framer.last),
            self.overrun.eq(classifier.overrun),
            self.status.phy_address.eq(Mux(setup.configured, setup.address, v2.NO_PHY)),
            self.status.phy_id.eq(Cat(setup.id_low, setup.id_high)),
            self.status.phy_status.eq(setup.status),
            self.status.partner_abilities.eq(setup.partner),
            self.status.frames_seen.eq(counted(m, receiver.end)),
            self.status.frames_damaged.eq(counted(m, receiver.end & ~receiver.intact)),
            self.status.frames_ignored.eq(counted(m, classifier.ignored)),
            self.status.frames_without_room.eq(counted(m, classifier.overrun)),
            self.status.frames_sent.eq(counted(m, framer.replies.valid & framer.replies.ready)),
        ]
        return m
