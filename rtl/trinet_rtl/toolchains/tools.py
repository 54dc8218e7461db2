"""Finds and runs outside programs."""

import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from trinet.core.errors import CheckError, InputError

APIO_HOME = Path(os.environ.get("APIO_HOME") or "~/.apio").expanduser()
APIO_PACKAGES = Path(os.environ.get("APIO_PACKAGES") or APIO_HOME / "packages")
USUAL_FOLDERS = ("/opt/openxc7/bin", "/snap/bin", APIO_PACKAGES / "openxc7/bin", APIO_PACKAGES / "oss-cad-suite/bin")
INSTALL_SYNTH = 'run `pip install ".[synth]"` in a clone of trinet'
STEP_SECONDS = 2 * 3600
QUESTION_SECONDS = 600
"""For `--version` and the like. A YoWASP tool compiles itself when it first starts."""


def find(names: Sequence[str], advice: str) -> str:
    """The first of these programs that is installed."""
    path = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts"), *map(str, USUAL_FOLDERS)])
    for name in names:
        if found := shutil.which(name, path=path):
            return str(Path(found).absolute())
    raise InputError(f"{names[0]} is not installed; {advice}")


def find_pip_tool(name: str) -> str:
    """YoWASP's build comes first: it is the one that the tests use, and some installs carry a very old Yosys."""
    return find([f"yowasp-{name}", name], INSTALL_SYNTH)


def run_program(
    command: Sequence[str],
    folder: Path | None,
    seconds: float,
    output: IO[bytes] | None = None,
    log: IO[bytes] | None = None,
) -> tuple[int, str]:
    """The exit status, and what was printed to neither file. A timeout or Ctrl-C ends the program's children too."""
    stdout, stderr = output or log or subprocess.PIPE, log or subprocess.STDOUT
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
    # In another thread, so that Ctrl-C cannot come between the program's start and our knowing of it.
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(lambda: subprocess.Popen(command, cwd=folder, start_new_session=True, **streams))
        try:
            printed = (process := starting.result()).communicate(timeout=seconds)[0] or b""
        except BaseException as error:
            with starting.result() as process, suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
            if isinstance(error, subprocess.TimeoutExpired):
                raise CheckError(f"{Path(command[0]).name} had not finished after {seconds / 60:g} minutes") from None
            raise
    return process.returncode, bytes(printed).decode(errors="replace")


def ask(program: str, option: str) -> tuple[int, str]:
    return run_program([program, option], None, QUESTION_SECONDS)


def version(program: str, option: str = "--version") -> str | None:
    status, printed = ask(program, option)
    lines = [line for line in printed.splitlines() if not line.startswith("Preparing")]
    return lines[0].strip() if lines and status == 0 else None


def run_step(
    command: Sequence[str],
    folder: Path,
    makes: str | None = None,
    to_stdout: bool = False,
    seconds: float = STEP_SECONDS,
) -> str:
    """Run a tool in `folder`, and give its log. It must succeed, and leave the file `makes` with something in it."""
    name = Path(command[0]).name
    log, made = folder / f"{name}.log", folder / str(makes)
    if makes:
        made.unlink(missing_ok=True)
    with log.open("wb") as messages, made.open("wb") if to_stdout else nullcontext() as output:
        status, _ = run_program(command, folder, seconds, output, messages)
    text = log.read_text(errors="replace")
    if status:
        lines = text.strip().splitlines() or [f"exit status {status}"]
        cause = next((line for line in lines if "ERROR" in line), lines[-1])
        raise CheckError(f"{name} failed: {cause.strip()} (the log is {log})")
    if makes and not (made.is_file() and made.stat().st_size):
        raise CheckError(f"{name} reported success, but {makes} is missing or empty (the log is {log})")
    return text
