"""1BitSquared iCEBreaker. The resident node needs more logic than its iCE40 UP5K has."""

from dataclasses import replace

from amaranth_boards.icebreaker import ICEBreakerPlatform

from trinet.link.usb_bridge import FT2232H
from trinet.wire.node import KINDS
from trinet_rtl.boards.board import Board

NODE = replace(KINDS["small"], clock_hz=12_000_000, baud=2_000_000)
BOARD = Board("icebreaker", ICEBreakerPlatform, NODE, FT2232H, loader="ice40_generic", loads_ram=False)
