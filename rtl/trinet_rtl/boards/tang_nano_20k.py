"""Sipeed Tang Nano 20K. The pins are from LiteX's board file."""

from dataclasses import replace

from amaranth.build import Attrs, Clock, Pins, Resource
from amaranth.vendor import GowinPlatform
from amaranth_boards.resources import ButtonResources, LEDResources, UARTResource

from trinet.link.usb_bridge import FT2232H
from trinet.wire.node import NodeSpec
from trinet_rtl.boards.board import Board

LVCMOS33 = Attrs(IO_TYPE="LVCMOS33")


class TangNano20kPlatform(GowinPlatform):
    part, family = "GW2AR-LV18QN88C8/I7", "GW2AR-18C"
    default_clk = "clk27"
    connectors = ()
    resources = (
        Resource("clk27", 0, Pins("4", dir="i"), Clock(27e6), LVCMOS33),
        *ButtonResources(pins="88", attrs=Attrs(IO_TYPE="LVCMOS33", PULL_MODE="DOWN")),
        *LEDResources(pins="15 16 17 18", invert=True, attrs=LVCMOS33),
        UARTResource(0, rx="70", tx="69", attrs=LVCMOS33),
    )


# A microcontroller that presents itself as FTDI's bridge.
BL616 = replace(FT2232H, name="BL616", top_baud=3_000_000)
NODE = NodeSpec(weight_words=6 * 2048, clock_hz=27_000_000, baud=2_000_000)
BOARD = Board("tang-nano-20k", TangNano20kPlatform, NODE, BL616, loader="tangnano20k")
