"""Gives some work its engine, and records how the work ended."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self, TypeVar

from trinet.core.errors import CheckError, InputError, LinkError, why_stopped
from trinet.core.task import Tally
from trinet.engine.base import Engine
from trinet.engine.cpu import CpuEngine
from trinet.engine.matmul import FLOAT32, Matmul
from trinet.engine.witness import Witness
from trinet.engine.workload import NodeBackedEngine
from trinet.runner.connection import CPU, Connection, engine_for, open_sessions
from trinet.runner.power import Energy, metered
from trinet.session.keys import node_name
from trinet.session.session import Session

AnEngine = TypeVar("AnEngine", bound=Engine)


@dataclass(frozen=True)
class NodeShare:
    port: str
    node_id: str | None
    receipts: int
    bytes_sent: int
    bytes_received: int
    dropped: str | None

    @classmethod
    def of(cls, session: Session) -> Self:
        claimed, tally = session.identity.node_id, session.tally
        node_id = None if claimed is None else node_name(claimed)
        return cls(session.link.name, node_id, tally.receipts, tally.bytes_sent, tally.bytes_received, session.dropped)


@dataclass(frozen=True)
class Outcome:
    answerer: str
    tally: Tally
    nodes: list[NodeShare]
    seconds: float
    error: BaseException | None
    """A failed check, a broken link, or anything that ended the work after a check had failed."""
    energy: Energy | None

    @property
    def stopped(self) -> str | None:
        return None if self.error is None else why_stopped(self.error)

    @property
    def verdict(self) -> str:
        """Of work that takes each product whole or not at all."""
        if isinstance(self.error, CheckError) or self.tally.failed:
            return "fail"
        return "incomplete" if self.error or self.tally.rejected else "pass"

    def as_json(self, tokens: int) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "stopped": self.stopped,
            "port": ",".join(node.port for node in self.nodes) or CPU,
            "nodes": [asdict(node) for node in self.nodes],
            "answerer": self.answerer,
            "seconds": self.seconds,
            "energy": self.energy and self.energy.as_json("token", tokens),
            **vars(self.tally),
            "failures": [asdict(failure) for failure in self.tally.failures],
        }


def carry_out(
    work: Callable[[Engine], object], connection: Connection, matmul: Matmul = FLOAT32, witness: Witness | None = None
) -> Outcome:
    """Run `work` on the connection's nodes, or with `matmul` if its port is `cpu`. Bad input raises `InputError`."""
    witness = witness or Witness()
    if connection.ports() != [CPU]:
        outcome = on_nodes(work, connection, witness)
    elif connection.keys is not None or connection.setkey or connection.baud or connection.protocol:
        raise InputError("--keys, --setkey, --baud and --protocol are for a node, and the port cpu has none")
    else:
        cpu = CpuEngine(matmul)
        outcome = _observe(work, nullcontext([]), lambda _: cpu, connection.power, witness)
    witness.concluded(outcome.verdict, outcome.stopped, outcome.energy)
    return outcome


def on_nodes(work: Callable[[NodeBackedEngine], object], connection: Connection, witness: Witness) -> Outcome:
    start = partial(engine_for, protocol=connection.protocol, witness=witness)
    return _observe(work, open_sessions(connection), start, connection.power, witness)


def _observe(
    work: Callable[[AnEngine], object],
    opening: AbstractContextManager[list[Session]],
    start: Callable[[list[Session]], AnEngine],
    supply: str | None,
    witness: Witness,
) -> Outcome:
    engine, failure, energy, sessions = None, None, None, list[Session]()
    started = ended = 0.0
    try:
        with opening as sessions, metered(supply) as energy:
            started = time.perf_counter()
            try:
                work(engine := start(sessions))
            finally:
                ended = time.perf_counter()
    except (Exception, KeyboardInterrupt) as error:
        # Once a check has failed, that is the result, whatever came next.
        if not (witness.failure or (sessions and isinstance(error, LinkError)) or isinstance(error, CheckError)):
            raise
        failure = error
    return Outcome(
        engine.answerer if engine else " and ".join(dict.fromkeys(session.link.answerer for session in sessions)),
        engine.tally if engine else sum((session.tally for session in sessions), Tally()),
        [NodeShare.of(session) for session in sessions],
        ended - started,
        failure,
        energy,
    )
