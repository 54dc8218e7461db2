"""`trinet ports`."""

import argparse
import json

from serial.tools.list_ports import comports

from trinet.cli.display import warn
from trinet.cli.options import add_json_option
from trinet.core.text import printable
from trinet.link.usb_bridge import FT2232H
from trinet_rtl.boards.board import NAMES, find_board


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    """Reads only what the system already knows. No port is opened."""
    found = sorted(comports(), key=lambda port: port.device)
    # Board files are slow to import, and only a USB port can be a board's.
    boards = [find_board(name) for name in NAMES] if any(port.vid for port in found) else []
    fits = {port.device: [board for board in boards if board.bridge.usb_id == (port.vid, port.pid)] for port in found}
    found.sort(key=lambda port: not fits[port.device])
    if args.json:
        ports = [
            {
                "port": port.device,
                "likely": bool(fits[port.device]),
                "boards": {board.name: board.node.baud for board in fits[port.device]},
                "description": port.description,
                "serial_number": port.serial_number,
            }
            for port in found
        ]
        print(json.dumps({"ports": ports}))
    for port in () if args.json else found:
        names = ", ".join(f"{board.name} at {board.node.baud} baud" for board in fits[port.device])
        print(printable(f"{port.device}  {f'likely a board ({names})' if names else 'other'}: {port.description}"))
    if any((port.vid, port.pid) == FT2232H.usb_id for port in found):
        warn("a bridge with two channels has the UART on the second; the first is for loading the chip")
    if not any(fits.values()):
        warn("no board's USB bridge is attached; on the AX7203, the USB UART socket is not the one for JTAG")
    return 0
