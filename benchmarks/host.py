"""Speed of the host and the simulators, as shares of a yardstick that is timed in the same run. All is CPU time."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from types import SimpleNamespace

from siphash24 import siphash24

from trinet import Connection, Plan, load_model, run
from trinet.link.base import LocalLink
from trinet.link.in_process import VirtualLink
from trinet.session import session
from trinet.session.v1_groups import Nonces
from trinet.virtual.node import VirtualNode
from trinet.wire.common import DEFAULT_NODE_ID
from trinet.wire.node import KINDS
from trinet.wire.v1 import REQUEST_SIZE
from trinet_sim.port import simulated_node

KEYS = {DEFAULT_NODE_ID: os.urandom(16)}
REPEATS = 5
IDLE_JOBS = 1000
# The peer's share of the yardstick, as its harness and RTL were measured. Its RTL ran at 8 clocks a bit.
PEER = {"pack and verify": 61, "whole run": 114, "icarus": 14_200, "verilator": 547}


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def rate(work: Callable[[], int]) -> float:
    started = cpu_seconds()
    return work() / (cpu_seconds() - started)


def yardstick() -> int:
    message, key = bytes(26), bytes(16)
    for _ in range(500_000):
        siphash24(message, key=key).digest()
    return 500_000


def compare(name: str, peer: str, target: float, work: Callable[[], int], repeats: int = REPEATS) -> None:
    pairs = [(rate(work), rate(yardstick)) for _ in range(repeats)]
    speed, share = statistics.median(ours for ours, _ in pairs), statistics.median(yard / ours for ours, yard in pairs)
    print(f"{name:<36}{speed:>11,.0f}/s  1/{share:<9,.1f}{PEER[peer] / share:>5.1f} times the peer (target {target:g})")


def verified_jobs(link: LocalLink, plan: Plan) -> int:
    report = run(plan, Connection(link, KEYS, setkey=True, protocol="mac32"), MODEL)
    assert report.verdict == "pass"
    return report.jobs


def pack_and_verify() -> Callable[[], int]:
    """A whole run against canned answers. Nonces and probes are pinned here, or the recording would be refused."""
    tables, canned, node = Nonces()._tables, [], VirtualNode()
    randomness = os.urandom(1 << 16)

    def replayable(feed: Callable[[bytes], bytes]) -> int:
        nonces, urandom = Nonces(), os.urandom
        nonces._tables = tables
        session.Nonces, os.urandom = lambda: nonces, lambda size: randomness[:size]
        try:
            return verified_jobs(VirtualLink(SimpleNamespace(feed=feed)), Plan(seed=1))
        finally:
            session.Nonces, os.urandom = Nonces, urandom

    replayable(lambda data: canned.append(node.feed(data)) or canned[-1])

    def replay() -> int:
        answers = iter(canned)
        return replayable(lambda _: next(answers))

    return replay


def command(*options: str) -> tuple[int, int]:
    """Receipts, and peak memory in MB, of `trinet run` from start to exit."""
    with subprocess.Popen(
        [sys.executable, "-m", "trinet", "run", *options], stdout=subprocess.PIPE, text=True
    ) as child:
        verdict = child.stdout.read().splitlines()[-1].split()
        usage = os.wait4(child.pid, 0)[2]
    assert verdict[0] == "PASS:"
    return int(verdict[1].replace(",", "")), usage.ru_maxrss // (1024 if sys.platform == "linux" else 1 << 20)


def simulated(engine: str, clocks_a_bit: int, plan: Plan) -> Callable[[], int]:
    def work() -> int:
        with closing(simulated_node(engine, KINDS["small"], clocks_a_bit)) as link:
            return verified_jobs(link, plan)

    simulated_node(engine, KINDS["small"]).close()
    return work


def idle_icarus() -> int:
    """A job's worth of clocks at 2 a bit, with nothing on the line: the least that a job could cost."""
    with closing(simulated_node("icarus", KINDS["small"])) as link:
        link.simulator.run(IDLE_JOBS * REQUEST_SIZE * 10 * 2)
    return IDLE_JOBS


def main() -> None:
    # An installed package has its bytecode, and a checkout gets it from a first run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # First, because a child's peak counts this process's size at the time of the fork.
    memory = [f"{command('--vectors', str(vectors))[1]} MB at {vectors} vectors" for vectors in (2, 20)]
    print(f"{'yardstick':<36}{statistics.median(rate(yardstick) for _ in range(REPEATS)):>11,.0f}/s")
    compare("pack and verify", "pack and verify", 20, pack_and_verify())
    compare("trinet-run on virtual, with start-up", "whole run", 15, lambda: command()[0])
    print(f"{'its peak memory':<36}{', '.join(memory)}")
    for engine, plan in ("verilator", Plan(["down"], [0])), ("icarus", Plan(["wk"], [0], vectors=1)):
        for clocks_a_bit in 2, 8:
            name = f"{engine}, {clocks_a_bit} clocks a bit"
            compare(name, engine, 2, simulated(engine, clocks_a_bit, plan), repeats=3)
    compare("icarus, 2 clocks a bit, idle", "icarus", 2, idle_icarus, repeats=3)


MODEL = load_model()
if __name__ == "__main__":
    main()
