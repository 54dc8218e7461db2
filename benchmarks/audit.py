"""What logging and auditing cost. Times are CPU time, the best of a few tries, and are compared within one run."""

import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import trinet
from trinet.engine.freivalds import Freivalds
from trinet.runner.outcome import carry_out

PEAK_MEMORY = "import resource, sys, trinet; assert trinet.audit_log(sys.argv[1]).verdict == 'pass'; "
PEAK_MEMORY += "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"


def best(*jobs, tries=3):
    """Each job's least CPU time. They take turns, so that a busy moment falls on all alike."""
    times = np.empty((tries, len(jobs)))
    for attempt, at in np.ndindex(times.shape):
        started = time.process_time()
        jobs[at]()
        times[attempt, at] = time.process_time() - started
    return times.min(axis=0)


def generate(model, port, tokens, path=None, protocol=None):
    generation = trinet.Generation(model, "", tokens)
    if path:
        path.unlink(missing_ok=True)
    with trinet.GenerationLog(path, generation) if path else nullcontext() as log:
        connection = trinet.Connection(port, protocol=protocol)
        outcome = carry_out(lambda engine: list(generation.stream(engine)), connection, log or generation.task)
    assert outcome.verdict == "pass" and len(generation.tokens) == tokens


def audit(model, path):
    assert trinet.audit_log(path, model).verdict == "pass"


def logging_cost(model, path):
    for protocol, tokens in ("resident", 8), ("resident", 128), ("dot6", 1):
        plain, logged = best(*(partial(generate, model, "virtual", tokens, log, protocol) for log in (None, path)))
        size = path.stat().st_size / trinet.audit_log(path, model).coverage["positions"] / 1000
        print(f"logging {tokens} tokens on virtual, {protocol}: {logged / plain - 1:+.1%}, {size:,.1f} KB a position")


def auditing_speed(model, path):
    for port, tokens in ("cpu", 16), ("cpu", 256), ("virtual", 256), ("cpu", 1024):
        generate(model, port, tokens, path)
        generating, auditing = best(partial(generate, model, "cpu", tokens), partial(audit, model, path), tries=2)
        print(f"auditing {tokens} tokens from {port}: {generating / auditing:.1f} times as fast as generating on cpu")


def freivalds_cost():
    random = np.random.default_rng(0)
    for rows, columns, batch in (6912, 2560, 256), (6912, 2560, 1), (864, 320, 256):
        weights = random.integers(-1, 2, (rows, columns), np.int8)
        vectors = random.integers(-127, 128, (batch, columns), np.int16)
        left, right = vectors.astype(np.float32), weights.T.astype(np.float32)
        matrix = trinet.Matrix(0, "wq", weights)
        results, checker = (left @ right).astype(np.int32), Freivalds(matrix, 364)
        assert checker.accepts(vectors, results)
        jobs = partial(np.matmul, left, right), partial(checker.accepts, vectors, results)
        recompute, check, weights_pass = best(*jobs, partial(Freivalds, matrix, 364), tries=7)
        shares = (
            f"{check / recompute:.1%} of float32 BLAS, and the pass over the weights {weights_pass / recompute:.1%}"
        )
        print(f"Freivalds at {rows} x {columns}, batch {batch}: {shares}")


def auditing_memory(path):
    for vectors in 100, 1000, 3000:
        path.unlink()
        plan = ["--matrices=wk", "--layers=0", f"--vectors={vectors}", f"--log={path}"]
        subprocess.run([sys.executable, "-m", "trinet", "run", *plan], check=True, capture_output=True)
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path]))
        print(f"auditing a run's log of {path.stat().st_size / 1e6:,.0f} MB: ru_maxrss {peak:,}")


def main():
    model = trinet.load_model()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        path = Path(folder) / "log"
        path.touch()
        # First, because a child process starts with its parent's peak.
        auditing_memory(path)
        freivalds_cost()
        auditing_speed(model, path)
        logging_cost(model, path)


if __name__ == "__main__":
    main()
