"""Long runs through a bad cable and a bad network: `make soak`, or `make soak ARGS=RECEIPTS` for another length."""

import resource
import sys

from support import BadCable, BadNetwork, ddr3_node, keyed_node, run_on
from trinet import Plan, load_model
from trinet.link.base import Link

RECEIPTS = 10_000_000
RECEIPTS_A_VECTOR = {"mac32": 1_209_600, "dot6": 201_600, "resident": 246}
ROOMY = 1 << 20
RESIDENT_SHARE = 20
"""A resident receipt covers 74 rows, so a twentieth as many is still far more arithmetic."""


def soak(name: str, link: Link, protocol: str, receipts: int) -> bool:
    peaks: dict[int, int] = {}

    def note_memory(done: int, jobs: int) -> None:
        peaks[-(-10 * done // jobs)] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

    plan = Plan(act="int8", vectors=-(-receipts // RECEIPTS_A_VECTOR[protocol]))
    report = run_on(link, load_model(), protocol, plan, progress=note_memory, retries=20)
    print(
        f"{name}, {protocol}: {report.verdict}, {report.tally.receipts:,} of {report.jobs:,} receipts, "
        f"{report.rows_exact:,} of {report.rows:,} rows, {report.tally.retries:,} retries, "
        f"peak memory {peaks.get(2)} MB after a fifth and {peaks.get(10)} MB at the end {getattr(link, 'events', '')}",
        flush=True,
    )
    return report.verdict == "pass"


if __name__ == "__main__":
    receipts = int(sys.argv[1]) if len(sys.argv) > 1 else RECEIPTS
    passed = [
        soak("bad cable", BadCable(keyed_node(), 200_000, seed=1), "mac32", receipts),
        soak("bad cable", BadCable(keyed_node(), 200_000, seed=2), "dot6", receipts),
        soak("bad cable", BadCable(keyed_node(), 50_000, seed=3), "resident", receipts // RESIDENT_SHARE),
        soak("bad network", BadNetwork(keyed_node(), 0.05, seed=4), "resident", receipts // RESIDENT_SHARE**2),
        soak(
            "DDR3, bad cable", BadCable(ddr3_node(None, ROOMY), 50_000, seed=5), "resident", receipts // RESIDENT_SHARE
        ),
        soak(
            "DDR3, bad network",
            BadNetwork(ddr3_node(None, ROOMY), 0.05, seed=6),
            "resident",
            receipts // RESIDENT_SHARE**2,
        ),
    ]
    sys.exit(not all(passed))
