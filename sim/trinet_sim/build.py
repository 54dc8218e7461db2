"""Builds a simulator for some Verilog, once, and keeps it in the user's cache."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from subprocess import DEVNULL, PIPE

from platformdirs import user_cache_path

import trinet.core.trits
import trinet.wire
import trinet_rtl
from trinet.core.errors import InputError
from trinet.wire.node import NodeSpec

HERE = Path(__file__).parent
PROGRAMS = {"verilator": ("verilator", "make", "g++"), "icarus": ("iverilog", "vvp")}
TOP = "simulated"


@dataclass(frozen=True)
class VerilogDesign:
    """A module `simulated` with the ports that the drivers expect."""

    verilog: Callable[[], str]
    fingerprint: str | None
    """Changes whenever the Verilog would. None for a design that is never taken from the cache."""
    files: Sequence[Path] = ()
    network: bool = False


def own_design(spec: NodeSpec) -> VerilogDesign:
    # The id and the bit period are inputs, so one simulator serves them all.
    spec = replace(spec, node_id=NodeSpec.node_id, baud=NodeSpec.baud)

    def verilog() -> str:
        # Amaranth is slow to import, and a cached simulator does not need it.
        from trinet_sim.top import simulated_verilog

        return simulated_verilog(spec, TOP)

    folders = Path(trinet_rtl.__file__).parent, Path(trinet.wire.__file__).parent
    files = sorted([Path(trinet.core.trits.__file__), *(path for folder in folders for path in folder.rglob("*.py"))])
    sources = _hash(map(Path.read_bytes, files))
    return VerilogDesign(verilog, f"{spec} {sources} {version('amaranth')}", network=bool(spec.ethernet))


def build(engine: str, design: VerilogDesign, folder: Path, trace: bool = False) -> Path:
    """The built simulator: in the cache if it can be, or else in `folder`."""
    for program in PROGRAMS[engine]:
        if not shutil.which(program):
            package = "iverilog" if engine == "icarus" else program
            raise InputError(f"{program} is not installed; on Debian or Ubuntu, run: sudo apt-get install {package}")
    if design.fingerprint is None:
        return _compile(engine, design, folder, trace)
    tool = subprocess.run([PROGRAMS[engine][0], "-V" if engine == "icarus" else "--version"], capture_output=True)
    sources = [(HERE / name).read_bytes() for name in ("driver.cpp", "driver.v", "build.py", "top.py")]
    name = f"{engine}-{_hash([tool.stdout, f'{design.fingerprint} {trace}'.encode(), *sources])}"
    cache = Path(os.environ.get("TRINET_CACHE") or user_cache_path("trinet")) / "simulators"
    # A file's name ends in the hash of its contents, so a damaged one is never run.
    for cached in cache.glob(f"{name}-*"):
        if os.access(cached, os.R_OK | os.X_OK) and cached.name == f"{name}-{_hash([cached.read_bytes()])}":
            return cached
    print(f"trinet: building the {engine} simulator, which later runs reuse", file=sys.stderr)
    built = _compile(engine, design, folder, trace)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as staging:
            Path(shutil.copy(built, staging)).replace(cache / f"{name}-{_hash([built.read_bytes()])}")
    except OSError as error:
        print(f"trinet: cannot keep the simulator in {cache}: {error.strerror}", file=sys.stderr)
    return built


def _compile(engine: str, design: VerilogDesign, folder: Path, trace: bool) -> Path:
    (folder / "simulated.v").write_text(design.verilog(), encoding="utf-8")
    files = [str(path.resolve()) for path in design.files]
    includes = [f"-I{Path(path).parent}" for path in files]
    if engine == "icarus":
        # As SystemVerilog, Amaranth's combinational blocks would never run at time zero.
        standard = "-g2012" if any(path.endswith(".sv") for path in files) else "-g2005"
        command = ["iverilog", standard, "-s", "driver", "-o", "simulator", str(HERE / "driver.v")]
    else:
        shutil.copy(HERE / "driver.cpp", folder)
        command = ["verilator", "--cc", "--exe", "--build", "-j", "2", "--Mdir", ".", "-o", "simulator", "driver.cpp"]
        command += ["--top-module", TOP, "-O3", "--x-assign", "0", "--x-initial", "0", "--noassert", "--no-timing"]
        command += ["-Wno-fatal", "-Wno-lint", "-Wno-style", "-MAKEFLAGS", "OPT_FAST=-O2", *["--trace"] * trace]
        # Without --no-MMD, make would read the names of the user's files, and trip over any space in them.
        # Verilator's makefile refuses a folder with a space too, though every path that it uses here is relative.
        command += ["--no-MMD", "-MAKEFLAGS", "CURDIR=.", "-CFLAGS", f"-DNETWORK={int(design.network)}"]
    command += [*includes, "simulated.v", *files]
    _run_compiler(command, folder)
    return folder / "simulator"


def _run_compiler(command: Sequence[str], folder: Path) -> None:
    with subprocess.Popen(command, cwd=folder, stdout=DEVNULL, stderr=PIPE, start_new_session=True) as compiler:
        try:
            messages = compiler.communicate()[1].decode(errors="replace")
        except KeyboardInterrupt:
            # All of its session, or make and the C++ compiler would outlive us.
            os.killpg(compiler.pid, signal.SIGKILL)
            raise
    if compiler.returncode:
        lines = messages.splitlines() or ["no message"]
        cause = next((line for line in lines if "error" in line.lower() or "***" in line), lines[0])
        raise InputError(f"{command[0]} could not build the node: {cause.strip()}")


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]
