"""Builds a simulator for some Verilog, once, and keeps it in the user's cache."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

import trinet.core.trits
import trinet.wire
import trinet_rtl
from trinet.core.errors import CheckError, InputError
from trinet.wire.node import SAMPLING_HZ, NodeSpec
from trinet_rtl.memory.litedram_core import litedram_version
from trinet_rtl.toolchains.tools import run_program

HERE = Path(__file__).parent
PROGRAMS = {"verilator": ("verilator", "make", "g++"), "icarus": ("iverilog", "vvp")}
TOP, DRIVER = "trinet_simulated_top", "trinet_simulation_driver"
BUILD_SECONDS = 3600
MOST_CACHED = 64
_ERROR = re.compile(r"\berror\b|\bsorry\b|not found|\*\*\*", re.IGNORECASE)
_SCOPE = re.compile(r'^(S_\w+) \.scope .*" (\d+) \d+(?:, (\d+) \d+ \d+, \w+)?;$', re.MULTILINE)


@dataclass(frozen=True)
class VerilogDesign:
    """`verilog` gives the module `TOP`, with the ports that the drivers expect."""

    verilog: Callable[[], str]
    fingerprint: str
    """Changes whenever the Verilog would."""
    arguments: Sequence[str] = ()
    """The tool's other files, with their options."""
    network: bool = False
    core_hz: int = SAMPLING_HZ
    """With a network, the driver's clocks are those that sample it, and the core may have fewer."""


def own_design(spec: NodeSpec, sleeps: bool = False) -> VerilogDesign:
    """`sleeps` is for Icarus, as `to_modules` describes."""
    # The id and the bit period are inputs, so one simulator serves them all.
    spec = replace(spec, node_id=NodeSpec.node_id, baud=NodeSpec.baud)

    def verilog() -> str:
        # Amaranth is slow to import, and a cached simulator does not need it.
        from trinet_sim.top import simulated_verilog

        return "`timescale 1ns / 1ps\n" + simulated_verilog(spec, TOP, sleeps)

    folders = Path(trinet_rtl.__file__).parent, Path(trinet.wire.__file__).parent
    files = sorted([Path(trinet.core.trits.__file__), *(path for folder in folders for path in folder.rglob("*.py"))])
    sources = _hash(map(Path.read_bytes, files))
    if spec.ethernet and spec.clock_hz > SAMPLING_HZ:
        raise InputError(f"a node with Ethernet is simulated at up to {SAMPLING_HZ / 1e6:g} MHz")
    fingerprint = f"{spec} {sleeps} {sources} {version('amaranth')} {spec.dram_bits and litedram_version()}"
    core_hz = spec.clock_hz if spec.ethernet else SAMPLING_HZ
    return VerilogDesign(verilog, fingerprint, network=bool(spec.ethernet), core_hz=core_hz)


def require_programs(engine: str) -> None:
    for program in PROGRAMS[engine]:
        if not shutil.which(program):
            package = "iverilog" if engine == "icarus" else program
            raise InputError(f"{program} is not installed; on Debian or Ubuntu, run: sudo apt-get install {package}")


def build(engine: str, design: VerilogDesign, folder: Path, trace: bool = False) -> Path:
    """The built simulator: in the cache if it can be, or else in `folder`."""
    require_programs(engine)
    if design.network and engine == "icarus":
        raise InputError("a node with Ethernet is simulated by verilator, and not by icarus")
    tool = compile_with([PROGRAMS[engine][0], "-V" if engine == "icarus" else "--version"], folder)
    sources = [(HERE / name).read_bytes() for name in ("driver.cpp", "driver.v", "build.py", "top.py")]
    name = f"{engine}-{_hash([tool.encode(), f'{design.fingerprint} {trace}'.encode(), *sources])}"
    cache = Path(os.environ.get("TRINET_CACHE") or user_cache_path("trinet")) / "simulators"
    # A file's name ends in the hash of its contents, so a damaged one is never run.
    for cached in cache.glob(f"{name}-*"):
        if os.access(cached, os.R_OK | os.X_OK) and cached.name == f"{name}-{_hash([cached.read_bytes()])}":
            with suppress(OSError):
                cached.touch()
            return cached
    print(f"trinet: building the {engine} simulator, which later runs reuse", file=sys.stderr)
    built = _compile(engine, design, folder, trace)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as staging:
            Path(shutil.copy(built, staging)).replace(cache / f"{name}-{_hash([built.read_bytes()])}")
        with suppress(FileNotFoundError):  # Another process is tidying too.
            for old in sorted(filter(Path.is_file, cache.iterdir()), key=os.path.getmtime)[:-MOST_CACHED]:
                old.unlink()
    except OSError as error:
        print(f"trinet: cannot keep the simulator in {cache}: {error.strerror}", file=sys.stderr)
    return built


def _compile(engine: str, design: VerilogDesign, folder: Path, trace: bool) -> Path:
    (folder / "simulated.v").write_text(design.verilog(), encoding="utf-8")
    if engine == "icarus":
        # As SystemVerilog, Amaranth's combinational blocks would never run at time zero.
        command = ["iverilog", "-s", DRIVER, "-o", "simulator", *(design.arguments or ["-g2005"])]
        compile_with([*command, "simulated.v", str(HERE / "driver.v")], folder)
        _start_verilog_files_as_verilog(folder / "simulator")
    else:
        shutil.copy(HERE / "driver.cpp", folder)
        command = ["verilator", "--cc", "--exe", "--build", "-j", "2", "--Mdir", ".", "-o", "simulator", "driver.cpp"]
        command += ["--top-module", TOP, "-O3", "--x-assign", "0", "--x-initial", "0", "--noassert", "--no-timing"]
        command += ["-Wno-fatal", "-Wno-lint", "-Wno-style", "-MAKEFLAGS", "OPT_FAST=-O2", *["--trace"] * trace]
        # Without --no-MMD, make would read the names of the user's files, and trip over any space in them.
        # Verilator's makefile refuses a folder with a space too, though every path that it uses here is relative.
        command += ["--no-MMD", "-MAKEFLAGS", "CURDIR=.", "-CFLAGS", f"-DNETWORK={int(design.network)}"]
        command += ["-CFLAGS", f"-DCORE_HZ={design.core_hz}", "-CFLAGS", f"-DSAMPLING_HZ={SAMPLING_HZ}"]
        compile_with([*command, "--prefix", "Vsimulated", *design.arguments, "simulated.v"], folder)
    return folder / "simulator"


def compile_with(command: Sequence[str], folder: Path) -> str:
    """What the tool printed. If it fails, its first error is raised."""
    try:
        status, printed = run_program(command, folder, BUILD_SECONDS)
    except CheckError as error:
        raise InputError(str(error)) from None
    if status:
        lines = printed.splitlines() or ["no message"]
        cause = next((line for line in lines if _ERROR.search(line) and "warning" not in line.lower()), lines[0])
        raise InputError(f"{command[0]} could not build the node: {cause.strip()}")
    return printed


def is_system_verilog(file: str | Path) -> bool:
    return Path(file).suffix.lower() in (".sv", ".svh")


def _start_verilog_files_as_verilog(program: Path) -> None:
    """Icarus has one language for all files. SystemVerilog sets initial values before any block waits for a change, so
    an `always @*` may never run. This unmarks those of the Verilog files, which then come as events at time zero.
    """
    text = program.read_text(encoding="latin-1")
    files = re.findall(r'^ +"(.*)";$', text.rpartition(":file_names")[2], re.MULTILINE)
    file_of = {scope: files[int(defined or used)] for scope, used, defined in _SCOPE.findall(text)}
    lines, scope = text.split("\n"), ""
    for number, line in enumerate(lines):
        if line.startswith("    .scope "):
            scope = line.split()[1].rstrip(";")
        elif line.endswith(", $init;") and Path(file_of.get(scope, "")).suffix.lower() == ".v":
            lines[number] = line.replace(", $init;", ";")
    program.write_text("\n".join(lines), encoding="latin-1")


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]
