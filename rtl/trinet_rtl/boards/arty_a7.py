"""Digilent Arty A7-35T. Its PHY speaks MII, which the node does not."""

from dataclasses import replace

from amaranth_boards.arty_a7 import ArtyA7_35Platform

from trinet.link.usb_bridge import FT2232H
from trinet.wire.node import NodeSpec
from trinet_rtl.boards.board import Board

LARGEST = NodeSpec(weight_words=20 * 2048, baud=3_000_000)
BOARD = Board(
    "arty-a7",
    ArtyA7_35Platform,
    replace(LARGEST, clock_hz=50_000_000),
    FT2232H,
    loader="arty_a7_35t",
    reset="rst",
    largest=LARGEST,
)
