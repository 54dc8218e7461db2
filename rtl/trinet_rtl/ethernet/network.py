"""The network side of the node, from the PHY's pins to the core."""

from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from trinet_rtl.ethernet.classifier import Classifier
from trinet_rtl.ethernet.framer import Framer
from trinet_rtl.ethernet.packets import DESCRIPTOR_SIZE, Addresses
from trinet_rtl.ethernet.phy_setup import RESET_CLOCKS, PhySetup
from trinet_rtl.ethernet.responder import Responder
from trinet_rtl.ethernet.rgmii import RgmiiReceiver, RgmiiTransmitter
from trinet_rtl.request_queue import READING, RequestQueue

RECEIVE_QUEUE = 4096
SEND_QUEUE = 2048
PHY = wiring.Signature(
    {
        "rx_clk": In(1),
        "rx_ctl": In(1),
        "rx_data": In(4),
        "tx_clk": Out(1),
        "tx_ctl": Out(1),
        "tx_data": Out(4),
        "reset_n": Out(1),
        "mdc": Out(1),
        "mdio_out": Out(1, init=1),
        "mdio_drive": Out(1),
        "mdio_in": In(1),
    }
)


class Network(wiring.Component):
    """Answers ARP and ping itself. It only ever replies, so it needs no ARP table and no gateway."""

    phy: Out(PHY)
    requests: Out(READING)
    answers: In(stream.Signature(8))
    overrun: Out(1)

    def __init__(self, addresses: Addresses, reset_clocks: int = RESET_CLOCKS) -> None:
        self._addresses, self._reset_clocks = addresses, reset_clocks
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.setup = setup = PhySetup(self._reset_clocks)
        m.submodules.receiver = receiver = RgmiiReceiver()
        m.submodules.classifier = classifier = Classifier(self._addresses)
        m.submodules.queue = queue = RequestQueue(RECEIVE_QUEUE, DESCRIPTOR_SIZE)
        m.submodules.responder = responder = Responder()
        m.submodules.payloads = payloads = SyncFIFOBuffered(width=8, depth=SEND_QUEUE + 1)
        m.submodules.framer = framer = Framer(self._addresses)
        m.submodules.transmitter = transmitter = RgmiiTransmitter()
        wiring.connect(m, receiver.bytes, classifier.bytes)
        wiring.connect(m, classifier.queue, queue.writing)
        wiring.connect(m, queue.reading, responder.queue)
        wiring.connect(m, responder.requests, wiring.flipped(self.requests))
        wiring.connect(m, wiring.flipped(self.answers), responder.answers)
        wiring.connect(m, responder.payload, payloads.w_stream)
        wiring.connect(m, payloads.r_stream, framer.payload)
        wiring.connect(m, responder.replies, framer.replies)
        wiring.connect(m, framer.frame, transmitter.bytes)
        m.d.comb += [
            *(
                getattr(self.phy, name).eq(getattr(setup, name))
                for name in ("reset_n", "mdc", "mdio_out", "mdio_drive")
            ),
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
