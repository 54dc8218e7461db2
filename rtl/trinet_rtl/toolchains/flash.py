"""Loads a bitstream with openFPGALoader."""

import hashlib
import json
import subprocess
from pathlib import Path

from trinet.core.errors import InputError, LinkError
from trinet_rtl.toolchains.tools import find

BOARD = "alinx_ax7203"


def flash(bitstream: Path, cable: str, permanent: bool = False) -> None:
    """Into the chip's RAM, which a power cycle clears, unless `permanent`."""
    if not bitstream.is_file() or not bitstream.stat().st_size:
        raise InputError(f"there is no bitstream {bitstream}; `trinet bitstream` builds one")
    if (manifest := bitstream.with_suffix(".json")).is_file():
        try:
            recorded = json.loads(manifest.read_bytes())["sha256"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{manifest} is not a bitstream's manifest") from None
        if recorded != hashlib.sha256(bitstream.read_bytes()).hexdigest():
            raise InputError(f"{bitstream} is not the file that {manifest} describes; build it again")
    loader = find(["openFPGALoader"], "version 1.0.0 or later knows this board")
    command = [loader, "-b", BOARD, "-c", cable, *["-f"] * permanent, str(bitstream.resolve())]
    if status := subprocess.run(command).returncode:
        raise LinkError(f"openFPGALoader stopped with status {status}; check the cable, and that it is 1.0.0 or later")
