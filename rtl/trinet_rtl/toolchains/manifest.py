"""The file beside a bitstream that says what it is. Version 1 was written for the AX7203 alone."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.schema import Record, from_json
from trinet.core.task import node_name
from trinet.wire.node import NodeSpec

VERSION = 2
MAX_SIZE = 1 << 20


class Loading(Record, frozen=True):
    """How openFPGALoader reaches the board, so that flashing needs no board file."""

    name: Annotated[str, Meta(pattern=r"^\w[\w.-]*$")] = "alinx_ax7203"
    needs_cable: bool = True
    loads_ram: bool = True
    prints_done: bool = True


class BitstreamManifest(Struct, frozen=True, kw_only=True):
    """The part of a manifest that `flash` reads. The defaults are what version 1 meant."""

    manifest_version: Literal[1, 2]
    sha256: str
    board: str = "ax7203"
    loader: Loading = Loading()
    options: dict[str, Any]


def manifest_path(bitstream: Path) -> Path:
    return bitstream.with_name(bitstream.name.removesuffix(".gz")).with_suffix(".json")


def read_manifest(bitstream: Path) -> BitstreamManifest | None:
    """None if there is none. Raises if it is another file's."""
    if not (path := manifest_path(bitstream)).is_file():
        return None
    manifest = from_json(read_text(path, MAX_SIZE), BitstreamManifest, f"{path} is not a bitstream's manifest")
    if manifest.sha256 != file_sha256(bitstream):
        raise InputError(f"{bitstream} is not the file that {path} describes; build it again")
    return manifest


def file_sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def describe(spec: NodeSpec) -> dict[str, object]:
    address = spec.ethernet
    return {
        "node": spec.kind,
        "node_id": node_name(spec.node_id),
        "clock_mhz": round(spec.clock_hz / 1e6, 3),
        "uart": "header" if spec.flow_control else "usb",
        "baud": spec.baud,
        "actual_baud": round(spec.actual_baud),
        "baud_error_ppm": round((spec.actual_baud / spec.baud - 1) * 1e6),
        "weight_words": spec.weight_words,
        **({"ip": str(address.ip), "mac": address.mac.hex(":"), "udp_port": address.udp_port} if address else {}),
    }
