"""Gives a task its engine, and records how the task ended."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

from trinet.core.errors import CheckError, InputError, LinkError, why_stopped
from trinet.core.tally import Tally
from trinet.core.task import Energy, Ruling, Task, node_name
from trinet.engine.base import Engine
from trinet.engine.cpu import CpuEngine
from trinet.runner.connection import CPU, Connection, engine_for, open_sessions
from trinet.runner.power import metered
from trinet.session.session import Session


@dataclass(frozen=True)
class NodeTraffic:
    port: str
    node_id: str | None
    receipts: int
    bytes_sent: int
    bytes_received: int
    dropped: str | None

    @classmethod
    def of(cls, session: Session, task: Task) -> "NodeTraffic":
        peer, tally = session.peer, task.tally_of(session.peer)
        node_id = None if peer.node_id is None else node_name(peer.node_id)
        return cls(peer.port, node_id, tally.receipts, tally.bytes_sent, tally.bytes_received, peer.dropped)


@dataclass(frozen=True)
class Outcome:
    verdict: Ruling
    stopped: str | None
    """Why the task ended early, if it did."""
    answerer: str
    tally: Tally
    nodes: list[NodeTraffic]
    seconds: float
    energy: Energy | None

    @property
    def port(self) -> str:
        return ", ".join(node.port for node in self.nodes) or CPU

    def facts(self, unit: str, count: int) -> dict[str, Any]:
        """As JSON, with the energy for each of `count` verified units."""
        facts = asdict(replace(self, tally=Tally())) | vars(self.tally)
        facts |= {"port": self.port, "failures": list(map(asdict, self.tally.failures))}
        facts["energy"] = self.energy and self.energy.as_json(unit, count)
        return {name: value for name, value in facts.items() if name != "tally"}


def carry_out(
    use: Callable[[Any], object],
    connection: Connection,
    task: Task,
    cpu: Callable[[], Engine] | None = CpuEngine,
    is_whole: Callable[[], bool] = lambda: True,
) -> Outcome:
    """Call `use` with an engine on the connection's nodes, or `cpu`'s on that port. Bad input raises `InputError`."""
    cpu = cpu if connection.ports() == [CPU] else None
    if cpu and (connection.keys is not None or connection.setkey or connection.baud or connection.protocol):
        raise InputError("--keys, --setkey, --baud and --protocol are for a node, and the port cpu has none")
    engine, ending, energy, sessions = None, None, None, list[Session]()
    started = ended = 0.0
    try:
        with (
            nullcontext(sessions) if cpu else open_sessions(connection) as sessions,
            metered(connection.power) as energy,
        ):
            started = time.perf_counter()
            try:
                use(engine := cpu() if cpu else engine_for(sessions, connection.protocol, task))
            finally:
                ended = time.perf_counter()
    except (Exception, KeyboardInterrupt) as error:
        # Once a check has failed, that is the result, whatever came next.
        if not (task.failure or (sessions and isinstance(error, LinkError)) or isinstance(error, CheckError)):
            raise
        ending = error
    verdict, stopped = task.verdict(ending, is_whole()), why_stopped(ending) if ending else None
    task.on_end(verdict, stopped, energy)
    answerer = engine.answerer if engine else " and ".join(dict.fromkeys(session.link.answerer for session in sessions))
    nodes = [NodeTraffic.of(session, task) for session in sessions]
    return Outcome(verdict, stopped, answerer, task.tally, nodes, ended - started, energy)
