"""Copies of the gateware with one line changed."""

import os
import shutil
import subprocess
import sys

from support import ROOT


def mutated_environment(folder, file=None, old="", new=""):
    """An environment in which Python imports the changed copy."""
    copy = shutil.copytree(ROOT / "rtl/trinet_rtl", folder / "trinet_rtl", ignore=shutil.ignore_patterns("__pycache__"))
    if file:
        source = (copy / file).read_text()
        assert source.count(old) == 1, f"{old!r} is in {file} {source.count(old)} times"
        (copy / file).write_text(source.replace(old, new))
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT / "tests")])}


def output_of(code, folder, *mutation):
    environment = mutated_environment(folder, *mutation)
    return subprocess.run([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, check=True).stdout


def exported(folder, options, *mutation):
    """The `--rtl` and `--top` of what `trinet export` writes from the changed copy."""
    command = [sys.executable, "-m", "trinet", "export", *map(str, options), "--out", folder / "my node"]
    subprocess.run(command, env=mutated_environment(folder, *mutation), capture_output=True, check=True)
    return ["--rtl", *sorted(folder.glob("my node/*.v")), "--top", "trinet_node"]
