"""Each board's default node: its receipts a second, by the RTL's clock count behind a model of the USB bridge.

None is from a board. The model is the CP2102N's, with 1 ms of latency each way, whichever bridge the board has.
"""

import os
from contextlib import closing
from dataclasses import replace

from trinet import Connection, Plan, load_model, run
from trinet.wire.common import DEFAULT_NODE_ID
from trinet.wire.node import MIN_CLOCKS_A_BIT, NodeSpec
from trinet_rtl.boards.board import NAMES, find_board
from trinet_sim.bridge import Bridge
from trinet_sim.port import simulated_node

KEYS = {DEFAULT_NODE_ID: os.urandom(16)}
PLANS = {"mac32": Plan(["down"], [0], vectors=1, seed=1), "resident": Plan(["wo"], [0], "int8", vectors=20, seed=1)}


def rates(spec: NodeSpec, protocol: str) -> tuple[float, float]:
    """Receipts and weights a second, once the key and the weights are in place."""
    model = load_model()
    # The circuit is the same at every clock, which enters only as the length of a bit.
    with closing(simulated_node("verilator", replace(spec, clock_hz=NodeSpec.clock_hz), MIN_CLOCKS_A_BIT)) as node:
        run(replace(PLANS[protocol], vectors=1), Connection(node, KEYS, setkey=True, protocol=protocol), model)
        node.simulator.clocks_a_bit = spec.clock_hz / spec.actual_baud
        bridge = Bridge(node.simulator, spec.baud)
        report = run(PLANS[protocol], Connection(bridge, KEYS, protocol=protocol), model)
    assert report.verdict == "pass"
    columns = next(matrix.columns for matrix in model.matrices if matrix.kind in PLANS[protocol].matrices)
    return report.jobs / bridge.now(), report.rows * columns / bridge.now()


def main() -> None:
    for name in NAMES:
        spec = find_board(name).node
        for protocol in filter(spec.protocols.__contains__, PLANS):
            receipts, weights = rates(spec, protocol)
            print(f"{name:<15}{protocol:<10}{receipts:>8,.0f} receipts/s{weights / 1e6:>8.2f} million weights/s")


if __name__ == "__main__":
    main()
