"""AMD's Vivado, on the project that Amaranth's platform writes. We have never run it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from amaranth.build import Platform
from amaranth.vendor import XilinxPlatform

from trinet.core.errors import CheckError
from trinet_rtl.lib.verilog import with_short_memories
from trinet_rtl.toolchains.base import Say, Toolchain
from trinet_rtl.toolchains.tools import find, run_step

OPTIONS = ("-mode", "batch", "-log", "top.log", "-source", "top.tcl")
REPORT = "top_timing.rpt"
MET = "All user specified timing constraints are met."
_CLOCK_SUMMARY = re.compile(r"^ *(\S+) +\{[\d. ]+\} +[\d.]+ +([\d.]+) *$", re.MULTILINE)
_WORST_SLACK = re.compile(r"WNS\(ns\).*\n[- ]+\n +(-?[\d.]+)")


class Vivado(Toolchain):
    name, platform_type = "vivado", XilinxPlatform
    inputs, product = ("top.v", "top.xdc", "top.tcl"), "top.bit"

    def make_platform(self) -> Platform:
        return self.board.platform(toolchain="Vivado")

    def write_inputs(self, folder: Path) -> None:
        super().write_inputs(folder)
        (folder / "top.v").write_text(with_short_memories(self.files["top.v"]), encoding="utf-8")

    def find_tools(self) -> list[str]:
        elsewhere = (
            f"or copy the build's .work folder to a machine that has it, and run `vivado {' '.join(OPTIONS)}` there"
        )
        return [find(["vivado"], f"put it on PATH, {elsewhere}")]

    def run(self, folder: Path, seeds: Sequence[int], say: Say) -> dict[str, Any]:
        say("running Vivado")
        (report := folder / REPORT).unlink(missing_ok=True)
        run_step([*self.find_tools(), *OPTIONS], folder, self.product)
        # Vivado writes a bitstream whether or not it met timing.
        text = report.read_text(errors="replace") if report.is_file() else ""
        clocks, slack = {name: float(mhz) for name, mhz in _CLOCK_SUMMARY.findall(text)}, _WORST_SLACK.search(text)
        for net, mhz in self.clocks_mhz.items():
            # An undivided clock goes by the name of the crystal's pin.
            if not any(abs(timed / mhz - 1) < 1e-3 for timed in clocks.values()):
                raise CheckError(f"Vivado timed no clock of {mhz:g} MHz for {net} (the report is {report})")
        if MET not in text or not slack:
            raise CheckError(f"timing is missed{f', by {slack[1]} ns' if slack else ''} (the report is {report})")
        timing = {name: {"target_mhz": mhz} for name, mhz in clocks.items()}
        return {"timing": timing, "worst_slack_ns": float(slack[1])}
