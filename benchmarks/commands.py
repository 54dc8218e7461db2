"""Each command from start to exit, and the Python API, on a small input, the usual one, and ten times that."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from trinet import Connection, CpuEngine, Matrix, connect
from trinet.model.load import bundled_path

PROMPT = "def fib(n):"
SMALL = ["--layers", "0", "--matrices", "wk", "--vectors", "1"]
SHAPES = (37, 19_001, 3), (50_021, 7, 3), (6912, 2560, 1)


def timed(folder: Path, *arguments: str) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "trinet", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - started:.2f} s, {usage.ru_maxrss // 1024} MB"


def commands(folder: Path) -> None:
    sample = bundled_path().with_name("sample.txt").read_text()
    for name, text in ("s.txt", sample[:100]), ("m.txt", sample), ("l.txt", sample * 10):
        (folder / name).write_text(text)
    runs, tokens = [SMALL, [], ["--vectors", "20"]], [["--tokens", count] for count in ("4", "64", "640")]
    logs = [[f"{size}.log"] for size in "sml"]
    sizes = {
        **{f"run --protocol {name}": runs for name in ("mac32", "dot6", "resident")},
        **{f"generate --port {port}": [[PROMPT, *size] for size in tokens] for port in ("cpu", "virtual")},
        "generate --log": [[*log, PROMPT, *size] for log, size in zip(logs, tokens, strict=True)],
        "audit": logs,
        "report": logs,
        "score --port cpu": [["s.txt"], ["m.txt"], ["l.txt"]],
        "score --port virtual": [["s.txt"], ["m.txt"]],
        **{command: [[]] for command in ("--help", "keygen", "ports", "conform --port virtual")},
    }
    for command, inputs in sizes.items():
        print(f"| `{command}` |", *(f"{timed(folder, *command.split(), *size)} |" for size in inputs), flush=True)


def products() -> None:
    for rows, columns, batch in SHAPES:
        rng, cells = np.random.default_rng(0), []
        weights, vectors = rng.integers(-1, 2, (rows, columns), np.int8), rng.integers(-128, 128, (batch, columns))
        for protocol in "mac32", "dot6", "resident", None:
            with connect(Connection("virtual", protocol=protocol)) as node:
                started = time.perf_counter()
                (node if protocol else CpuEngine()).multiply([Matrix(0, "wq", weights)], vectors)
                cells.append(f"{time.perf_counter() - started:.3f} s |")
        print(f"| {rows:,} x {columns:,}, batch {batch} |", *cells, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        commands(Path(scratch))
    products()
