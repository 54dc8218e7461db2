"""The seam between work and its log: what sessions, runs and generation tell whoever keeps a record of them."""

from collections.abc import Sequence

from trinet.engine.base import Engine
from trinet.engine.work import Work
from trinet.runner.power import Energy
from trinet.session.evidence import Evidence, LinkWitness


class Witness(LinkWitness):
    """This one keeps nothing. In a fleet, each node's thread calls `settled` and `troubled`."""

    keeps_receipts = False

    def settled(self, work: Work, evidence: Evidence) -> None:
        """These receipts have been accepted and credited to `work`."""

    def watch(self, engine: Engine) -> Engine:
        """The engine for a forward pass to use in place of this one."""
        return engine

    def advanced(self, tokens: Sequence[int]) -> None:
        """A forward pass over these tokens is done."""

    def escalated(self, position: int) -> None:
        """This position left the router's envelope, and the top level now starts from the first."""

    def concluded(self, verdict: str, stopped: str | None, energy: Energy | None = None) -> None:
        """The work has ended."""
