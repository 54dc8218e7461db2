"""The host's own time for a token of a large model, on a software node behind a UDP socket; and the default port's.

    python benchmarks/large_host.py BITNET.gguf

`gguf_models.py` writes that file. The host's time is the CPU time of its process, and leaves out the node's.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from trinet import Connection, Generation, connect, load_model

TRINET = [sys.executable, "-m", "trinet"]
TOKENS = 24


def generate(name: str, path: str, connection: Connection) -> None:
    """The first few tokens draw Freivalds' secrets, and learn how many bits the results need."""
    generation, marks, started = Generation(load_model(path), "a", TOKENS, chat=False), [], time.perf_counter()
    generation.task.on_pass = lambda _: marks.append((time.perf_counter(), time.thread_time(), time.process_time()))
    with connect(connection) as engine:
        list(generation.stream(engine))
    steps = [[after - before for before, after in zip(*pair, strict=True)] for pair in pairwise(marks[3:])]
    wall, thread, process = map(statistics.median, zip(*steps, strict=True))
    tally, peak = generation.task.tally, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
    print(
        f"{name}: first pass after {marks[0][0] - started:.1f} s; a token takes {wall:.3f} s, with {thread:.3f} s of "
        f"CPU in the host's thread and {process:.3f} s in its process; {tally.retries} retries; peak {peak:.2f} GiB"
    )


def main(path: str) -> None:
    # The node needs a core of its own, and a helper thread's spinning would count as the host's work.
    os.environ.setdefault("TRINET_THREADS", "1")
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*TRINET, "keygen", keys := Path(folder, "bench.keys")], check=True, stdout=subprocess.DEVNULL)
        options = ["--node", "ddr3", "--listen", "udp:0", "--keys", keys]
        with subprocess.Popen([*TRINET, "node", *options], stdout=subprocess.PIPE, text=True) as node:
            try:
                # On one core, each datagram would switch between the two.
                os.sched_setaffinity(node.pid, cores[1:] or cores)
                os.sched_setaffinity(0, cores[:1])
                connection = Connection(node.stdout.readline().strip(), keys, retries=3)
                generate("over UDP, with the load", path, connection)
                generate("over UDP, already loaded", path, connection)
            finally:
                node.kill()
    generate("virtual, with the node's time", path, Connection("virtual"))


if __name__ == "__main__":
    main(sys.argv[1])
