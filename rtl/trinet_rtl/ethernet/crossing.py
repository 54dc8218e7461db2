"""RGMII on a clock of its own, for a core that does not run at the 100 MHz that sampling needs."""

from amaranth import Cat, DomainRenamer, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.fifo import AsyncFIFO

from trinet_rtl.ethernet.rgmii import RgmiiReceiver, RgmiiTransmitter

DOMAIN = "sampling"
DEPTH = 8
CLOCKS_A_BYTE = 4
"""The least that the classifier and the framer need. At 50 MHz it is exactly the line's rate."""


class CrossingReceiver(wiring.Component):
    """An `RgmiiReceiver` whose pins are in the domain `sampling`, and whose other ports are in `sync`."""

    def __init__(self) -> None:
        self._inner = RgmiiReceiver()
        super().__init__(self._inner.signature)

    def elaborate(self, platform: object) -> Module:
        m, inner = Module(), self._inner
        m.submodules.inner = DomainRenamer(DOMAIN)(inner)
        m.submodules.fifo = fifo = AsyncFIFO(width=10, depth=DEPTH, w_domain=DOMAIN, r_domain="sync")
        m.d.comb += [inner.phy_clk.eq(self.phy_clk), inner.ctl.eq(self.ctl), inner.data.eq(self.data)]
        m.d.comb += [
            fifo.w_data.eq(Cat(inner.bytes.payload, inner.intact, inner.end)),
            fifo.w_en.eq(inner.bytes.valid | inner.end),
            fifo.r_en.eq(_paced(m, fifo.r_rdy)),
        ]
        is_end = fifo.r_data[-1]
        m.d.sync += [self.bytes.valid.eq(fifo.r_en & ~is_end), self.end.eq(fifo.r_en & is_end)]
        with m.If(fifo.r_en):
            m.d.sync += Cat(self.bytes.payload, self.intact).eq(fifo.r_data)
        return m


class CrossingTransmitter(wiring.Component):
    """An `RgmiiTransmitter`, likewise. Its FIFO fills while the preamble is sent, so a frame never runs dry."""

    def __init__(self) -> None:
        self._inner = RgmiiTransmitter()
        super().__init__(self._inner.signature)

    def elaborate(self, platform: object) -> Module:
        m, inner = Module(), self._inner
        m.submodules.inner = DomainRenamer(DOMAIN)(inner)
        m.submodules.fifo = fifo = AsyncFIFO(width=9, depth=DEPTH, w_domain="sync", r_domain=DOMAIN)
        m.d.comb += [self.phy_clk.eq(inner.phy_clk), self.ctl.eq(inner.ctl), self.data.eq(inner.data)]
        m.d.comb += [
            fifo.w_data.eq(Cat(self.bytes.payload, self.last)),
            fifo.w_en.eq(_paced(m, self.bytes.valid & fifo.w_rdy)),
            self.bytes.ready.eq(fifo.w_en),
            Cat(inner.bytes.payload, inner.last).eq(fifo.r_data),
            inner.bytes.valid.eq(fifo.r_rdy),
            fifo.r_en.eq(inner.bytes.ready),
        ]
        return m


def _paced(m: Module, wanted: Value) -> Value:
    """`wanted`, but no more often than every `CLOCKS_A_BYTE` clocks."""
    recent = Signal(CLOCKS_A_BYTE - 1)
    granted = wanted & (recent == 0)
    m.d.sync += recent.eq(Cat(granted, recent))
    return granted
