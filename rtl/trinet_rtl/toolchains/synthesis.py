"""Yosys for the Artix-7, and what its netlist uses."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from amaranth.back import rtlil
from amaranth.lib import wiring

from trinet.core.errors import CheckError
from trinet_rtl.toolchains.tools import run_step

NETLIST = "top.json"
# openXC7 has mishandled DSPs, shift registers and LUT RAM, so none is used.
SYNTH_XILINX = "synth_xilinx -family xc7 -flatten -abc9 -nodsp -nosrl -nolutram -top top"
CHIP = {"luts": 134_600, "flip_flops": 269_200, "ramb18": 730, "dsp": 740}
SAFE_CELLS = {"BUFG", "CARRY4", "IBUF", "IBUFDS", "IOBUF", "OBUF", "INV", "MUXF7", "MUXF8", "FDRE", "FDSE", "RAMB18E1"}


def run_yosys(yosys: str, design: wiring.Component, script: str, folder: Path) -> None:
    (folder / "top.il").write_text(rtlil.convert(design, name="top", emit_src=False), encoding="utf-8")
    run_step([yosys, "-p", f"read_rtlil top.il; {script}; delete t:$scopeinfo; write_json {NETLIST}"], folder, NETLIST)


def synthesise(yosys: str, design: wiring.Component, folder: Path, then: str = "") -> dict[str, int]:
    """Write the netlist, refuse cells that openXC7 is not known to build correctly, and count the rest."""
    run_yosys(yosys, design, f"{SYNTH_XILINX}; {then}", folder)
    return usage(json.loads((folder / NETLIST).read_bytes())["modules"]["top"])


def usage(module: dict[str, Any]) -> dict[str, int]:
    cells = Counter(cell["type"] for cell in module["cells"].values())
    luts = {name for name in cells if name.startswith("LUT")}
    unsafe = set(cells) - luts - SAFE_CELLS
    unsafe |= {
        "RAMB18E1 in simple dual-port mode"
        for cell in module["cells"].values()
        if cell["parameters"].get("RAM_MODE", "").strip() == "SDP"
    }
    if unsafe:
        raise CheckError(f"the netlist has {', '.join(sorted(unsafe))}, which openXC7 may build wrongly")
    return {
        "luts": sum(cells[name] for name in (*luts, "INV")),
        "flip_flops": cells["FDRE"] + cells["FDSE"],
        "ramb18": cells["RAMB18E1"],
        "dsp": cells["DSP48E1"],
    }
