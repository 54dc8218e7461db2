"""Simulated RTL as a link."""

from pathlib import Path

from trinet.link.base import LocalLink
from trinet.wire.node import MIN_CLOCKS_A_BIT, NodeSpec
from trinet_sim.build import own_design
from trinet_sim.simulator import Simulator

QUIET_CLOCKS, DRAM_QUIET_CLOCKS = 100_000, 3_000_000
"""Longer than the node works in silence on any request that the host sends."""
SLICE_BYTES = range(32, 513)
"""Byte times to run before looking again: enough to hide the cost of a command, and short enough to stay responsive."""


class SimulatedLink(LocalLink):
    def __init__(self, simulator: Simulator, quiet_clocks: int = QUIET_CLOCKS) -> None:
        self.simulator, self.name, self.quiet_clocks = simulator, simulator.engine, quiet_clocks
        self.answerer = f"RTL simulated in {simulator.engine.capitalize()} (no board took part)"
        self._quiet_since = -self._patience

    def write(self, data: bytes) -> None:
        self.simulator.unsent += data

    def advance(self) -> bytes:
        simulator = self.simulator
        sending = len(simulator.unsent)
        byte_times = min(max(sending, SLICE_BYTES[0]), SLICE_BYTES[-1])
        answers = simulator.run(round(10 * byte_times * simulator.clocks_a_bit))
        if answers or len(simulator.unsent) < sending:
            self._quiet_since = simulator.clocks
        return answers

    @property
    def idle(self) -> bool:
        return not self.simulator.unsent and self.simulator.clocks - self._quiet_since >= self._patience

    def close(self) -> None:
        self.simulator.close()

    @property
    def _patience(self) -> int:
        return max(self.quiet_clocks, round(1000 * self.simulator.clocks_a_bit))


def simulated_node(
    engine: str,
    spec: NodeSpec,
    clocks_a_bit: float = MIN_CLOCKS_A_BIT,
    waves: Path | None = None,
    preload: Path | None = None,
) -> SimulatedLink:
    simulator = Simulator(engine, own_design(spec, engine == "icarus"), spec.node_id, clocks_a_bit, waves, preload)
    return SimulatedLink(simulator, DRAM_QUIET_CLOCKS if spec.dram_bits else QUIET_CLOCKS)
