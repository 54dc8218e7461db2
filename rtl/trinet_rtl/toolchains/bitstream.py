"""From a board and a node to a bitstream and its manifest."""

import json
import shutil
from collections.abc import Sequence
from importlib.metadata import version as package_version
from pathlib import Path

from amaranth.vendor import XilinxPlatform

from trinet.core.errors import InputError
from trinet.core.schema import to_data
from trinet_rtl.boards.board import Board
from trinet_rtl.toolchains.base import Say, Toolchain
from trinet_rtl.toolchains.from_pip import Apicula, IceStorm, Trellis
from trinet_rtl.toolchains.manifest import VERSION, Loading, describe, file_sha256, manifest_path
from trinet_rtl.toolchains.openxc7 import OpenXc7
from trinet_rtl.toolchains.tools import version
from trinet_rtl.toolchains.vivado import Vivado

TOOLCHAINS: tuple[type[Toolchain], ...] = (OpenXc7, Vivado, IceStorm, Trellis, Apicula)
SEEDS = range(1, 9)


def toolchain_for(board: Board, name: str | None = None) -> type[Toolchain]:
    """By default the open one for the board's chip."""
    fitting = [toolchain for toolchain in TOOLCHAINS if issubclass(board.platform, toolchain.platform_type)]
    for toolchain in fitting:
        if name in (None, toolchain.name):
            return toolchain
    names = " or ".join(toolchain.name for toolchain in fitting) or "none of our toolchains"
    raise InputError(f"{board.name} is built with {names}")


def loading_of(board: Board) -> Loading:
    prints_done = issubclass(board.platform, XilinxPlatform)
    return Loading(name=board.loader, needs_cable=board.needs_cable, loads_ram=board.loads_ram, prints_done=prints_done)


def build_bitstream(
    toolchain: Toolchain, out: Path, seeds: Sequence[int] = SEEDS, say: Say = lambda step: None
) -> Path:
    """Once the tools are found, the old bitstream is moved, so that a failed build leaves none to flash in error."""
    board, spec, suffix = toolchain.board, toolchain.spec, toolchain.product.removeprefix("top")
    stem = f"trinet-{spec.kind}" if board.name == "ax7203" else f"trinet-{board.name}-{spec.kind}"
    bitstream, work = out / f"{stem}{suffix}", out / f"{stem}.work"
    circuit, manifest = toolchain.circuit_sha256, manifest_path(bitstream)
    work.mkdir(parents=True, exist_ok=True)
    toolchain.write_inputs(work)
    tools = toolchain.find_tools()
    for old in filter(Path.exists, (bitstream, manifest)):
        old.replace(work / f"previous{old.name.removeprefix(stem)}")
    (work / toolchain.product).unlink(missing_ok=True)
    try:
        facts = toolchain.run(work, seeds, say)
    except BaseException:
        (work / toolchain.product).unlink(missing_ok=True)
        raise
    record = {
        "manifest_version": VERSION,
        "sha256": file_sha256(work / toolchain.product),
        "circuit_sha256": circuit,
        "board": board.name,
        "part": getattr(toolchain.platform, "_part", None)
        or getattr(toolchain.platform, "part", None)
        or toolchain.platform.device,
        "toolchain": toolchain.name,
        "loader": to_data(loading_of(board)),
        "options": describe(spec),
        "tools": {Path(tool).name: _identify(tool) for tool in tools} | {"amaranth": package_version("amaranth")},
    }
    manifest.write_text(json.dumps(record | facts, indent=2) + "\n", encoding="utf-8")
    return Path(shutil.move(work / toolchain.product, bitstream))


def _identify(tool: str) -> str:
    """Most packers print no version."""
    name = Path(tool).name.lower()
    if name.startswith("yowasp") and "pack" in name:
        return "as packaged with its router"
    if name == "gowin_pack":
        return f"Apycula {package_version('apycula')}"
    printed = None if "frames" in name else version(tool, "-version" if name.startswith("vivado") else "--version")
    return printed or f"sha256 {file_sha256(Path(tool))}"
