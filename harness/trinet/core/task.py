"""A task is one run, text or score. An engine serves many, so the tally and the failure belong to the task."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from trinet.core.errors import CheckError
from trinet.core.matrix import Matrix
from trinet.core.receipts import Operands, Product, Receipts
from trinet.core.tally import HOLE, Failure, Tally
from trinet.core.trits import Integers

DESCRIBED_REJECTIONS = 100
"""Of each reason and node. Later ones are only counted."""

Ruling = Literal["pass", "fail", "incomplete"]
Consequence = Literal["retried", "lost", "rejected"]
"""A request was sent again, the node was given up as unreachable, or an answer failed a check for good."""


def node_name(node_id: int) -> str:
    return f"0x{node_id:08X}"


@dataclass(eq=False)
class Peer:
    """The node on a port, as every task that uses it sees it."""

    port: str
    answerer: str
    node_id: int | None = None
    """The id that it gave, even if it then failed to prove it."""
    failure: Failure | None = None
    """Its first failed check. It is not used after that."""
    dropped: str | None = None
    """Why a fleet stopped using it."""
    memory: str | None = None
    """What was learnt of its weights' memory: its margins, or after a wrong answer, whether it still holds them."""
    weights_placed: int = 0
    weights_multiplied: int = 0
    """Trits that have been loaded or found loaded, and that have met a vector. They are for showing progress."""

    def __str__(self) -> str:
        return f"node {node_name(self.node_id or 0)} on {self.port}"


@dataclass
class Energy:
    supply: str
    idle_watts: float
    load_watts: float | None = None
    joules: float | None = None
    samples: int = 0
    problem: str | None = None
    """Why there is no figure under load, if the supply stopped answering."""

    def joules_per(self, count: int) -> float | None:
        return self.joules / count if self.joules is not None and count else None

    def as_json(self, unit: str, count: int) -> dict[str, Any]:
        return asdict(self) | {f"joules_per_{unit}": self.joules_per(count)}

    def describe(self, unit: str, count: int) -> str:
        load = f"nothing under load ({self.problem})" if self.problem else f"{self.load_watts:.3f} W under load"
        each = f", {joules:.4g} J a verified {unit}" if (joules := self.joules_per(count)) is not None else ""
        return f"{self.idle_watts:.3f} W idle, {load}{each}, read from {self.supply}"


class Task:
    """Counts what happens. A log is a task that also overrides the `on_` methods, which a fleet's threads may call."""

    keeps_receipts = False

    def __init__(self) -> None:
        self.failure: Failure | None = None
        """The first check that failed. It stands, however the task ends."""
        self.tallies: dict[Peer | None, Tally] = {None: Tally()}
        """One for each node, so that no two threads share one, and under None the host's own."""

    @property
    def tally(self) -> Tally:
        tallies, total = self.tallies.copy(), Tally()
        for peer, tally in tallies.items():
            named = f"{peer}, " if peer and len(tallies) > 2 else ""
            failures = [replace(failure, where=named + failure.where) for failure in tally.failures]
            total += replace(tally, failures=failures, rejected=tally.rejected.copy())
        return total

    @property
    def receipts(self) -> int:
        return sum(tally.receipts for tally in list(self.tallies.values()))

    def tally_of(self, peer: Peer | None) -> Tally:
        return self.tallies.get(peer) or self.tallies.setdefault(peer, Tally())

    def reject(self, peer: Peer | None, reason: str, describe: Callable[[], Failure]) -> None:
        (tally := self.tally_of(peer)).rejected[reason] += 1
        if tally.rejected[reason] > DESCRIBED_REJECTIONS:
            return
        tally.describe(failure := describe())
        if reason != HOLE:
            self.failure = self.failure or failure
            if peer:
                peer.failure = peer.failure or failure
        self.on_trouble(peer.node_id if peer else None, failure, "lost" if reason == HOLE else "rejected")

    def verdict(self, error: BaseException | None, whole: bool = True) -> Ruling:
        """The one rule for a verdict. `error` ended the task early, and `whole` says that nothing is missing."""
        if self.failure or isinstance(error, CheckError):
            return "fail"
        return "pass" if whole and error is None and not self.tally.rejected else "incomplete"

    def on_node(self, peer: Peer) -> None:
        """This node has proved its key, and will take part."""

    def on_trouble(self, node_id: int | None, failure: Failure, consequence: Consequence) -> None:
        """An answer failed, or did not come."""

    def on_receipts(self, receipts: Receipts) -> None:
        """In a run: these have been accepted."""

    def on_results(self, operands: Operands, results: Integers) -> None:
        """In a run: every receipt for these results has been accepted."""

    def on_product(self, matrices: Sequence[Matrix], product: Product) -> None:
        """In a text: the forward pass has this product."""

    def on_pass(self, tokens: Sequence[int]) -> None:
        """In a text: a forward pass over these tokens is done."""

    def on_escalation(self, position: int) -> None:
        """In a text: this position left the router's envelope, and the top level now starts from the first."""

    def on_end(self, verdict: Ruling, stopped: str | None, energy: Energy | None = None) -> None:
        """The task has ended."""
