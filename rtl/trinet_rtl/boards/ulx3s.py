"""Radiona ULX3S with the ECP5 85F."""

from amaranth_boards.ulx3s import ULX3S_85F_Platform

from trinet.link.usb_bridge import FT231X
from trinet.wire.node import NodeSpec
from trinet_rtl.boards.board import Board

NODE = NodeSpec(weight_words=47 * 2048, clock_hz=25_000_000, baud=3_000_000)
BOARD = Board("ulx3s", ULX3S_85F_Platform, NODE, FT231X, loader="ulx3s", reset="button_fire")
