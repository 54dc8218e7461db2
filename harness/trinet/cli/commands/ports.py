"""`trinet ports`."""

import argparse
import json

from serial.tools.list_ports import comports

from trinet.cli.display import warn
from trinet.cli.options import add_json_option
from trinet.core.text import printable
from trinet.link.usb_bridge import USB_ID


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    """Reads only what the system already knows. No port is opened."""
    found = sorted(comports(), key=lambda port: ((port.vid, port.pid) != USB_ID, port.device))
    ports = [
        {
            "port": port.device,
            "likely": (port.vid, port.pid) == USB_ID,
            "description": port.description,
            "serial_number": port.serial_number,
        }
        for port in found
    ]
    if args.json:
        print(json.dumps({"ports": ports}))
    for port in () if args.json else ports:
        print(printable(f"{port['port']}  {'likely a board' if port['likely'] else 'other'}: {port['description']}"))
    if not any(port["likely"] for port in ports):
        warn("no CP210x bridge is attached; the board's USB UART socket is not the one for JTAG")
    return 0
