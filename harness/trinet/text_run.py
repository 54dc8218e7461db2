"""Gives generating or scoring its engine, and turns how it ended into a verdict."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from trinet.connection import Connection, engine_for, open_session
from trinet.engine.base import Engine
from trinet.engine.cpu import CpuEngine
from trinet.engine.matmul import FLOAT32, Matmul
from trinet.errors import CheckError, InputError, LinkError
from trinet.tally import Tally

CPU = "cpu"


@dataclass(frozen=True)
class Outcome:
    port: str
    answerer: str
    tally: Tally
    seconds: float = 0
    error: CheckError | LinkError | None = None

    @property
    def verdict(self) -> str:
        if isinstance(self.error, CheckError):
            return "fail"
        return "incomplete" if self.error or self.tally.rejected else "pass"

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "stopped": self.error and str(self.error),
            "port": self.port,
            "answerer": self.answerer,
            "seconds": self.seconds,
            **vars(self.tally),
            "failures": [asdict(failure) for failure in self.tally.failures],
        }


def carry_out(work: Callable[[Engine], object], connection: Connection, matmul: Matmul = FLOAT32) -> Outcome:
    """Run `work` on the connection's node, or with `matmul` if its port is `cpu`. Bad input raises `InputError`."""
    if connection.resolved_port() != CPU:
        with open_session(connection) as session:
            outcome = Outcome(session.link.name, session.link.answerer, session.tally)
            return _attempt(lambda: work(engine_for(session, connection.protocol)), outcome)
    if connection.keys is not None or connection.setkey or connection.baud or connection.protocol:
        raise InputError("--keys, --setkey, --baud and --protocol are for a node, and the port cpu has none")
    engine = CpuEngine(matmul)
    return _attempt(lambda: work(engine), Outcome(CPU, engine.answerer, engine.tally))


def _attempt(work: Callable[[], object], outcome: Outcome) -> Outcome:
    started = time.perf_counter()
    try:
        work()
    except (CheckError, LinkError) as error:
        outcome = replace(outcome, error=error)
    return replace(outcome, seconds=time.perf_counter() - started)
