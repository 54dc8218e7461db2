"""ALINX AX7203. The pins are from LiteX's board file and from others' working designs; we have checked none."""

from amaranth.build import Attrs, Clock, DiffPairs, Pins, PinsN, Resource, Subsignal
from amaranth.vendor import XilinxPlatform
from amaranth_boards.resources import LEDResources, UARTResource

from trinet.link.usb_bridge import CP2102N
from trinet.wire.node import NodeSpec
from trinet_rtl.boards.board import Board

LVCMOS33, FAST = Attrs(IOSTANDARD="LVCMOS33"), Attrs(SLEW="FAST")


class Ax7203Platform(XilinxPlatform):
    device, package, speed = "xc7a200t", "fbg484", "2"
    default_clk = "clk200"
    connectors = ()
    resources = (
        Resource("clk200", 0, DiffPairs("R4", "T4", dir="i"), Clock(200e6), Attrs(IOSTANDARD="DIFF_SSTL15")),
        Resource("reset", 0, PinsN("T6", dir="i"), Attrs(IOSTANDARD="LVCMOS15")),
        *LEDResources(pins="B13 C13 D14 D15", invert=True, attrs=LVCMOS33),
        UARTResource(0, rx="P20", tx="N15", attrs=LVCMOS33),
        UARTResource(1, rx="P16", tx="R17", cts="R16", rts="P15", role="dte", attrs=LVCMOS33),  # J11, pins 3 to 6
        Resource(
            "rgmii",
            0,
            Subsignal("rx_clk", Pins("B17", dir="i")),
            Subsignal("rx_ctl", Pins("A15", dir="i")),
            Subsignal("rx_data", Pins("A16 B18 C18 C19", dir="i")),
            Subsignal("tx_clk", Pins("E18", dir="o"), FAST),
            Subsignal("tx_ctl", Pins("F18", dir="o"), FAST),
            Subsignal("tx_data", Pins("C20 D20 A19 A18", dir="o"), FAST),
            Subsignal("reset_n", Pins("D16", dir="o")),
            Subsignal("mdc", Pins("B16", dir="o")),
            Subsignal("mdio", Pins("B15", dir="io")),
            LVCMOS33,
        ),
    )


BOARD = Board(
    "ax7203",
    Ax7203Platform,
    # With Ethernet's queues this is 110 RAMB18s. Under openXC7, others ran that much on this board, at 50 MHz.
    NodeSpec(weight_words=22 * 2048, clock_hz=50_000_000),
    CP2102N,
    loader="alinx_ax7203",
    reset="reset",
    largest=NodeSpec(),
    needs_cable=True,
)
