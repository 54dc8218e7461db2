"""Gives a task its engine, and records how the task ended."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    memory: str | None

    @classmethod
    def of(cls, session: Session, task: Task) -> "NodeTraffic":
        peer, tally = session.peer, task.tally_of(session.peer)
        node_id = None if peer.node_id is None else node_name(peer.node_id)
        traffic = tally.receipts, tally.bytes_sent, tally.bytes_received
        return cls(peer.port, node_id, *traffic, peer.dropped, peer.memory)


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

    @property
    def memory_lines(self) -> list[str]:
        return [f"memory    {node.node_id} on {node.port}: {node.memory}" for node in self.nodes if node.memory]

    def facts(self, unit: str, count: int) -> dict[str, Any]:
        """As JSON, with the energy for each of `count` verified units."""
        facts = asdict(replace(self, tally=Tally())) | vars(self.tally)
        facts |= {"port": self.port, "failures": list(map(asdict, self.tally.failures))}
        facts["energy"] = self.energy and self.energy.as_json(unit, count)
        return {name: value for name, value in facts.items() if name != "tally"}


class Runner:
    """Open ports, and the engine that the first task makes of them."""

    def __init__(self, connection: Connection, sessions: list[Session], engine: Engine | None) -> None:
        self._connection, self._sessions, self._engine = connection, sessions, engine

    def carry_out(
        self, use: Callable[[Any], object], task: Task, is_whole: Callable[[], bool] = lambda: True
    ) -> Outcome:
        """Call `use` with the engine. A failed check or a broken link is the outcome, and bad input raises."""
        sessions, ending, energy, started, ended = self._sessions, None, None, 0.0, 0.0
        try:
            with metered(self._connection.power) as energy:
                started = time.perf_counter()
                try:
                    self._engine = self._engine or engine_for(sessions, self._connection.protocol, task)
                    use(self._engine)
                finally:
                    ended = time.perf_counter()
        except (Exception, KeyboardInterrupt) as error:
            # Once a check has failed, that is the result, whatever came next.
            if not (task.failure or (sessions and isinstance(error, LinkError)) or isinstance(error, CheckError)):
                raise
            ending = error
        verdict, stopped = task.verdict(ending, is_whole()), why_stopped(ending) if ending else None
        task.on_end(verdict, stopped, energy)
        claimed = " and ".join(dict.fromkeys(session.link.answerer for session in sessions))
        answerer, nodes = (
            self._engine.answerer if self._engine else claimed,
            [NodeTraffic.of(each, task) for each in sessions],
        )
        return Outcome(verdict, stopped, answerer, task.tally, nodes, ended - started, energy)


@contextmanager
def open_runner(connection: Connection, cpu: Callable[[], Engine] | None = CpuEngine) -> Iterator[Runner]:
    """`cpu` makes the engine of the port of that name, for work that can use it."""
    if not (cpu and connection.ports() == [CPU]):
        with open_sessions(connection) as sessions:
            yield Runner(connection, sessions, None)
    elif connection.keys is not None or connection.setkey or connection.baud or connection.protocol:
        raise InputError("--keys, --setkey, --baud and --protocol are for a node, and the port cpu has none")
    else:
        yield Runner(connection, [], cpu())


def carry_out(
    use: Callable[[Any], object],
    connection: Connection,
    task: Task,
    cpu: Callable[[], Engine] | None = CpuEngine,
    is_whole: Callable[[], bool] = lambda: True,
) -> Outcome:
    """One task on ports of its own."""
    outcome = None
    try:
        with open_runner(connection, cpu) as runner:
            outcome = runner.carry_out(use, task, is_whole)
    except (Exception, KeyboardInterrupt):
        # Trouble in closing a port must not cost the report of a failed check.
        if not (outcome and outcome.verdict == "fail"):
            raise
    assert outcome
    return outcome
