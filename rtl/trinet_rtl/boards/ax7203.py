"""ALINX AX7203. The pins are from LiteX's board file and from others' working designs; we have checked none."""

from amaranth.build import Attrs, Clock, DiffPairs, Pins, PinsN, Resource, Subsignal
from amaranth.vendor import XilinxPlatform
from amaranth_boards.resources import LEDResources, UARTResource

from trinet.link.usb_bridge import CP2102N
from trinet.wire.node import NodeSpec
from trinet_rtl.boards.board import Board

LVCMOS33, FAST = Attrs(IOSTANDARD="LVCMOS33"), Attrs(SLEW="FAST")
DQ = "C2 G1 A1 F3 B2 F1 B1 E2", "H3 G3 H2 H5 J1 J5 K1 H4", "L4 M3 L3 J6 K3 K6 J4 L5", "P1 N4 R1 N2 M6 N5 P6 P2"
DM, DQS_P, DQS_N = ("D2", "G2", "M2", "M5"), ("E1", "K2", "M1", "P5"), ("D1", "J2", "L1", "P4")
COMMANDS = {"ras_n": "V4", "cas_n": "W4", "we_n": "AA1", "cs_n": "AB3", "cke": "T5", "odt": "U5", "ba": "AA3 Y3 Y4"}


def _ddr3(bits: int) -> Resource:
    """The first chip alone, or both. A resource's number is its width."""
    dq, dm, dqs_p, dqs_n = (" ".join(lanes[: bits // 8]) for lanes in (DQ, DM, DQS_P, DQS_N))
    differential, terminated = {"IOSTANDARD": "DIFF_SSTL15"}, {"IN_TERM": "UNTUNED_SPLIT_50"}
    return Resource(
        "ddr3",
        bits,
        Subsignal("a", Pins("AA4 AB2 AA5 AB5 AB1 U3 W1 T1 V2 U2 Y1 W2 Y2 U1 V3", dir="o")),
        *(Subsignal(name, Pins(pins, dir="o")) for name, pins in COMMANDS.items()),
        Subsignal("reset_n", Pins("W6", dir="o"), Attrs(IOSTANDARD="LVCMOS15")),
        Subsignal("clk", DiffPairs("R3", "R2", dir="o"), Attrs(**differential)),
        Subsignal("dm", Pins(dm, dir="o")),
        Subsignal("dq", Pins(dq, dir="io"), Attrs(**terminated)),
        Subsignal("dqs", DiffPairs(dqs_p, dqs_n, dir="io"), Attrs(**differential, **terminated)),
        Attrs(IOSTANDARD="SSTL15", SLEW="FAST"),
    )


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
        *map(_ddr3, (16, 32)),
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
    dram_clock_hz=60_000_000,
)
