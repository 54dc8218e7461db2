"""What the build needs to know of a board, and how one is found."""

import runpy
import traceback
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.link.usb_bridge import UsbBridge
from trinet.wire.node import NodeSpec

if TYPE_CHECKING:
    from amaranth.build import Platform

LARGEST_FILE = 1 << 20
NAMES = ("ax7203", "arty-a7", "ulx3s", "icebreaker", "tang-nano-20k")


@dataclass(frozen=True)
class Board:
    """The platform needs a default clock and `uart` 0. It may have `led` 0 to 3, `uart` 1 with RTS/CTS, and `rgmii`."""

    name: str
    platform: "type[Platform]"
    node: NodeSpec
    """What is built when no option says otherwise. Its clock is the crystal's over a whole number."""
    bridge: UsbBridge
    loader: str
    """openFPGALoader's name for the board."""
    reset: str | None = "button"
    """The resource whose number 0 resets the node, and so clears its key."""
    largest: NodeSpec | None = None
    """The most that the chip holds, where `node` is less. Vivado builds this by default."""
    needs_cable: bool = False
    """JTAG is on an adapter of the user's choice."""
    loads_ram: bool = True
    """Whether a bitstream can be loaded without writing the board's flash."""
    dram_clock_hz: int = 0
    """The DDR3 node's clock under the open toolchain, if the platform has our DDR3 chips as `ddr3` 16 and 32."""


def find_board(name: str) -> Board:
    """One of ours by its name, or the `BOARD` of a user's Python file."""
    if name.lower() in NAMES:
        ours: Board = import_module(f"trinet_rtl.boards.{name.lower().replace('-', '_')}").BOARD
        return ours
    if not (name.lower().endswith(".py") and Path(name).is_file()):
        raise InputError(f"{name} is neither a board file, named *.py, nor one of {', '.join(NAMES)}")
    # Python's own complaint about UTF-16 names no cause.
    read_text(Path(name), LARGEST_FILE)
    try:
        board = runpy.run_path(name).get("BOARD")
        # A platform's mistakes show only when it is made.
        if isinstance(board, Board) and board.platform().default_clk_frequency:
            return board
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        raise InputError(f"{name}{f', line {lines[-1]}' if lines else ''}: {error!r}") from error
    raise InputError(f"{name} does not set BOARD to a Board; docs/boards.md has an example")
