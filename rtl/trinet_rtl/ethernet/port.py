"""The network side of the node, from the PHY's pins to the core."""

from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from trinet.wire.node import EthernetAddress
from trinet_rtl.ethernet.classifier import Classifier
from trinet_rtl.ethernet.framer import Framer
from trinet_rtl.ethernet.packets import DESCRIPTOR_SIZE
from trinet_rtl.ethernet.phy_setup import PhySetup
from trinet_rtl.ethernet.replier import Replier
from trinet_rtl.ethernet.rgmii import RgmiiReceiver, RgmiiTransmitter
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


class EthernetPort(wiring.Component):
    """Answers ARP and ping itself. It only ever replies, so it needs no ARP table and no gateway."""

    phy: Out(PHY)  # the PHY's pins
    requests: Out(READING)  # the payload of each datagram, without its magic
    answers: In(stream.Signature(8))  # the core's answer to it
    overrun: Out(1)  # a frame for this node found no room

    def __init__(self, address: EthernetAddress, queue_size: int) -> None:
        self._address, self._queue_size = address, queue_size
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.setup = setup = PhySetup()
        m.submodules.receiver = receiver = RgmiiReceiver()
        m.submodules.classifier = classifier = Classifier(self._address)
        m.submodules.queue = queue = RequestQueue(self._queue_size, DESCRIPTOR_SIZE)
        m.submodules.replier = replier = Replier()
        m.submodules.payloads = payloads = SyncFIFOBuffered(width=8, depth=SEND_QUEUE + 1)
        m.submodules.framer = framer = Framer(self._address)
        m.submodules.transmitter = transmitter = RgmiiTransmitter()
        wiring.connect(m, receiver.bytes, classifier.bytes)
        wiring.connect(m, classifier.queue, queue.writing)
        wiring.connect(m, queue.reading, replier.queue)
        wiring.connect(m, replier.requests, wiring.flipped(self.requests))
        wiring.connect(m, wiring.flipped(self.answers), replier.answers)
        wiring.connect(m, replier.payload, payloads.w_stream)
        wiring.connect(m, payloads.r_stream, framer.payload)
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
        ]
        return m
