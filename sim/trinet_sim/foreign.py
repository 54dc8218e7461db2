"""Someone else's Verilog as a link, built as its simulator would build it from the user's folder."""

import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trinet.core.errors import InputError
from trinet_sim.build import TOP, VerilogDesign, compile_with, is_system_verilog, require_programs
from trinet_sim.port import SimulatedLink
from trinet_sim.simulator import Simulator

CLOCKS_A_BIT = 60
PORTS = "clk,rst,rx,tx"
_NAME = r"([A-Za-z_][A-Za-z0-9_$]*)"
_TIME_UNITS = [f"{number}{unit}" for unit in ("ns", "us", "ms", "s") for number in (1, 10, 100)]
# Tiny files that go between the user's. Both simulators carry a directive on from one file to the next.
_DIRECTIVES = {
    "start.v": "`timescale 1ns / 1ns\n",
    "verilog.v": '`begin_keywords "1364-2005"\n',
    "end.v": "`end_keywords\n",
}
_CHECK = {
    "icarus": ["iverilog", "-Wportbind", "-tnull", "-s", TOP],
    "verilator": [
        "verilator",
        "--lint-only",
        "--no-timing",
        "-Wno-fatal",
        "-Wno-lint",
        "-Wwarn-PINMISSING",
        "--top-module",
        TOP,
    ],
}
_OPEN_PORT = re.compile(rf"simulated\.v:\d+:.*(?:dangling input port \d+ \(|missing pin: '){_NAME}")


@dataclass(frozen=True)
class ForeignRtl:
    files: Sequence[Path]
    top: str
    ports: str = PORTS
    includes: Sequence[Path] = ()
    defines: Sequence[str] = ()


def foreign_node(
    engine: str, rtl: ForeignRtl, clocks_a_bit: float = CLOCKS_A_BIT, waves: Path | None = None
) -> SimulatedLink:
    if missing := [path for path in rtl.files if not path.is_file()]:
        raise InputError(f"there is no Verilog file {missing[0]}")
    if missing := [path for path in rtl.includes if not path.is_dir()]:
        raise InputError(f"there is no folder {missing[0]} to include from")
    if not re.fullmatch(_NAME, rtl.top):
        raise InputError(f"{rtl.top!r} cannot be the top module's name")
    require_programs(engine)
    with tempfile.TemporaryDirectory(prefix="trinet-") as scratch:
        link = SimulatedLink(Simulator(engine, _design(engine, rtl, Path(scratch)), 0, clocks_a_bit, waves))
    link.answerer = f"{rtl.top}, as {link.answerer}"
    return link


def _design(engine: str, rtl: ForeignRtl, folder: Path) -> VerilogDesign:
    for name, text in (_DIRECTIVES | {"simulated.v": _wrapper(rtl)}).items():
        (folder / name).write_text(text, encoding="utf-8")
    errors = []
    for arguments in _readings(engine, rtl, folder):
        try:
            warnings = compile_with([*_CHECK[engine], *arguments, "simulated.v"], folder)
            break
        except InputError as error:
            errors.append(error)
    else:
        raise errors[0]
    # With every include and macro in place, this changes whenever the design does.
    source = compile_with(
        ["iverilog", "-E", "-o", "-", *arguments] if engine == "icarus" else ["verilator", "-E", "-P", *arguments],
        folder,
    )
    open_inputs = [
        name
        for name in dict.fromkeys(_OPEN_PORT.findall(warnings))
        if engine == "icarus" or _is_input(name, rtl.top, source)
    ]
    if open_inputs:
        print(f"trinet: nothing drives {', '.join(open_inputs)} of {rtl.top}, so each is held low", file=sys.stderr)
    wrapper = _time_scale(source) + _wrapper(rtl, open_inputs)
    fingerprint = f"{[argument.replace(str(folder), '') for argument in arguments]} {wrapper} {source}"
    return VerilogDesign(lambda: wrapper, fingerprint, arguments)


def _readings(engine: str, rtl: ForeignRtl, folder: Path) -> Iterator[list[str]]:
    """Arguments that read each file in the language of its suffix; then all as SystemVerilog, as many .v are."""
    files = list(dict.fromkeys(path.absolute() for path in rtl.files))
    folders = dict.fromkeys([Path.cwd(), *(path.absolute() for path in rtl.includes), *(path.parent for path in files)])
    start = [*(f"-I{path}" for path in folders), *(f"-D{define}" for define in rtl.defines), str(folder / "start.v")]
    if engine == "verilator":
        yield ["+1364-2005ext+v", *start, *map(str, files)]
        yield [*start, *map(str, files)]
        return
    if any(map(is_system_verilog, files)):
        marked = (
            [path] if is_system_verilog(path) else [folder / "verilog.v", path, folder / "end.v"] for path in files
        )
        yield ["-g2012", *start, *(str(path) for group in marked for path in group)]
    else:
        yield ["-g2005", *start, *map(str, files)]
    yield ["-g2012", *start, *map(str, files)]


def _wrapper(rtl: ForeignRtl, held_low: Sequence[str] = ()) -> str:
    if not (names := re.fullmatch(f"{_NAME},(~?){_NAME},{_NAME},{_NAME}", rtl.ports.replace(" ", ""))):
        raise InputError(f"--rtl-ports names the clock, reset, rx and tx, as in {PORTS}")
    clock, inverted, reset, rx, tx = names.groups()
    joined = {clock: "clk", reset: f"{inverted}rst", rx: "rx", tx: "tx"} | dict.fromkeys(held_low, "0")
    # Escaped, in case a name is a keyword of the other language.
    pins = ", ".join(f".\\{name} ({net})" for name, net in joined.items())
    return f"""`default_nettype wire
module {TOP} (input clk, rst, rx, cts_n, input [19:0] period, input [31:0] node_id, output tx, rts_n);
  assign rts_n = 0;
  \\{rtl.top} node ({pins});
endmodule
"""


def _time_scale(source: str) -> str:
    """A hundred times the design's longest unit, so that its own delays are over well within a clock."""
    units = ("".join(found) for found in re.findall(r"(?:`timescale|\btimeunit)\s+(\d+)\s*(\w+)", source))
    longest = min(
        max((_TIME_UNITS.index(unit) for unit in units if unit in _TIME_UNITS), default=0), len(_TIME_UNITS) - 3
    )
    return f"`timescale {_TIME_UNITS[longest + 2]} / {_TIME_UNITS[longest]}\n"


def _is_input(port: str, top: str, source: str) -> bool:
    """Verilator does not say which way an open port points."""
    module = re.search(rf"\bmodule\s+{re.escape(top)}\b.*?\bendmodule\b", source, re.DOTALL)
    return bool(module and re.search(rf"\binput\b(?:(?!\b(?:output|inout)\b)[^;])*\b{re.escape(port)}\b", module[0]))
