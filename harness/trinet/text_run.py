"""Gives generating or scoring its engine, and turns how it ended into a verdict."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any

from trinet.connection import CPU, Connection, engine_for, open_sessions
from trinet.engine.base import Engine
from trinet.engine.cpu import CpuEngine
from trinet.engine.matmul import FLOAT32, Matmul
from trinet.errors import CheckError, InputError, LinkError
from trinet.link.session import Session
from trinet.power import Energy, metered
from trinet.report import NodeShare
from trinet.tally import Tally
from trinet.witness import Witness


@dataclass(frozen=True)
class Outcome:
    answerer: str
    tally: Tally
    nodes: list[NodeShare]
    seconds: float
    error: CheckError | LinkError | None
    energy: Energy | None = None

    @property
    def verdict(self) -> str:
        if isinstance(self.error, CheckError):
            return "fail"
        return "incomplete" if self.error or self.tally.rejected else "pass"

    def as_json(self, tokens: int) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "stopped": self.error and str(self.error),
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
    on_cpu = connection.ports() == [CPU]
    if on_cpu and (connection.keys is not None or connection.setkey or connection.baud or connection.protocol):
        raise InputError("--keys, --setkey, --baud and --protocol are for a node, and the port cpu has none")
    engine: Engine | None = CpuEngine(matmul) if on_cpu else None
    failure = None
    with (
        nullcontext(list[Session]()) if on_cpu else open_sessions(connection) as sessions,
        metered(connection.power) as energy,
    ):
        started = time.perf_counter()
        try:
            engine = engine or engine_for(sessions, connection.protocol, witness)
            work(engine)
        except (CheckError, LinkError) as error:
            failure = error
        seconds = time.perf_counter() - started
    outcome = Outcome(
        engine.answerer if engine else sessions[0].link.answerer,
        engine.tally if engine else sum((session.tally for session in sessions), Tally()),
        [NodeShare.of(session) for session in sessions],
        seconds,
        failure,
        energy,
    )
    if witness:
        witness.concluded(outcome.verdict, str(failure) if failure else None, outcome.energy)
    return outcome
