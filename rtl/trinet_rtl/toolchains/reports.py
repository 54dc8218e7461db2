"""Writes all of `bitstreams/`: `python -m trinet_rtl.toolchains.reports FOLDER [NAME ...]`.

The boards that pip can build for get a bitstream. The Artix-7 builds get what can be shown without a router.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from amaranth.back import rtlil

from trinet.wire.node import KINDS, NodeSpec
from trinet_rtl.boards.board import find_board
from trinet_rtl.memory.weight_memory import BANK_WORDS
from trinet_rtl.toolchains.base import NETLIST, run_yosys
from trinet_rtl.toolchains.bitstream import build_bitstream, toolchain_for
from trinet_rtl.toolchains.from_pip import Trellis
from trinet_rtl.toolchains.manifest import describe, manifest_path
from trinet_rtl.toolchains.openxc7 import OpenXc7
from trinet_rtl.toolchains.timing import met_timing, placed_cells
from trinet_rtl.toolchains.tools import find_pip_tool, run_step, version
from trinet_rtl.top.standalone import StandaloneNode

BITSTREAMS = ("icebreaker", "ulx3s", "tang-nano-20k")
AX7203, ARTY = find_board("ax7203"), find_board("arty-a7")
XC7_BUILDS = {
    "ax7203-small": (AX7203, replace(KINDS["small"], clock_hz=AX7203.node.clock_hz)),
    "ax7203-resident": (AX7203, AX7203.node),
    "ax7203-ethernet": (AX7203, replace(AX7203.node, ethernet=KINDS["ethernet"].ethernet)),
    "ax7203-ethernet-full": (AX7203, replace(KINDS["ethernet"], flow_control=True)),
    "ax7203-ddr3": (AX7203, replace(KINDS["ddr3"], clock_hz=AX7203.dram_clock_hz)),
    "ax7203-ddr3-32": (AX7203, KINDS["ddr3-32"]),
    "arty-a7-resident": (ARTY, ARTY.node),
}
PROXIES = {"timing-proxy": "ax7203-ethernet-full", "timing-proxy-ddr3": "ax7203-ddr3"}
"""Between them, these builds contain every other's logic. LiteDRAM is left out."""
PROXY_BANKS = 20
"""Enough for two whole levels of the memory's tree and a part of the third. The read pipeline is unchanged."""
PROXY_CHIP = ("--85k", "--package", "CABGA756", "--speed", "8")


def xc7_report(toolchain: OpenXc7, folder: Path) -> dict[str, Any]:
    toolchain.write_inputs(folder)
    what = "synthesis only: not placed, not routed, never run on a board"
    return _heading(what, toolchain, toolchain.spec, "yosys") | toolchain.synthesise(folder)


def proxy_report(name: str, folder: Path) -> dict[str, Any]:
    full = OpenXc7(*XC7_BUILDS[PROXIES[name]])
    spec = replace(full.spec, clock_hz=NodeSpec.clock_hz)
    spec = spec if spec.dram_bits else replace(spec, weight_words=PROXY_BANKS * BANK_WORDS)
    design = rtlil.convert(StandaloneNode(spec, blocks=True), name="top", emit_src=False)
    (folder / "top.il").write_text(design, encoding="utf-8")
    run_yosys(Trellis.synthesis_script, folder)
    mhz = spec.clock_hz / 1e6
    options = "--freq", f"{mhz:g}", "--seed", "1", "--json", NETLIST
    log = run_step([find_pip_tool("nextpnr-ecp5"), *PROXY_CHIP, *options], folder)
    what = "placed and routed on a Lattice ECP5, to catch long paths; it does not show Artix-7 timing"
    found = {"placed": placed_cells(log), "timing": met_timing(log, {"clk": mhz})}
    return _heading(what, full, spec, "yosys", "nextpnr-ecp5") | found


def _heading(what: str, toolchain: OpenXc7, spec: NodeSpec, *tools: str) -> dict[str, Any]:
    versions = [version(find_pip_tool(tool)) for tool in tools]
    return {"what": what, "circuit_sha256": toolchain.circuit_sha256, "options": describe(spec), "tools": versions}


def write(name: str, out: Path, folder: Path) -> None:
    if name in BITSTREAMS:
        board = find_board(name)
        bitstream = build_bitstream(toolchain_for(board)(board, board.node), folder)
        for path in bitstream, manifest_path(bitstream):
            shutil.copy(path, out)
        return
    if name in PROXIES:
        report = proxy_report(name, folder)
    else:
        report = xc7_report(OpenXc7(*XC7_BUILDS[name]), folder)
        shutil.copy(folder / "top.xdc", out / f"{name}.xdc")
    (out / f"{name}.json").write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    for chosen in sys.argv[2:] or [*BITSTREAMS, *XC7_BUILDS, *PROXIES]:
        print(chosen, file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            write(chosen, Path(sys.argv[1]), Path(scratch))
