"""The main job: multiply a model's matrices on nodes, and check every receipt and every row."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from trinet.connection import PROTOCOLS, Connection, engine_for, open_sessions
from trinet.engine.sweep import Piece, Sweeper
from trinet.engine.work import Work
from trinet.errors import CheckError, LinkError
from trinet.model.load import load_model
from trinet.model.types import Model
from trinet.plan import Plan
from trinet.power import metered
from trinet.report import NodeShare, Report
from trinet.rows import RowCheck
from trinet.tally import Tally
from trinet.witness import Witness


def run(
    plan: Plan | None = None,
    connection: Connection | None = None,
    model: Model | None = None,
    progress: Callable[[int, int], None] = lambda receipts, jobs: None,
    witness: Witness | None = None,
    left: Sequence[Piece] | None = None,
) -> Report:
    """A failed check or a broken link is the report's verdict. Bad input raises `InputError`.

    `left` is what remains of the plan, if the rest is in a log that has been audited.
    """
    plan, connection, model = plan or Plan(), connection or Connection(protocol="mac32"), model or load_model()
    sweep = plan.sweep(model)
    rows, engine, stopped = RowCheck(sweep.pieces), None, None
    resumed = 0 if left is None else rows.resume(left)
    sweep = sweep if left is None else replace(sweep, pieces=left)
    with open_sessions(connection) as sessions, metered(connection.power) as energy:
        started = time.perf_counter()
        try:
            engine = engine_for(sessions, connection.protocol, witness)
            _check_rows(engine.sweep(sweep), rows, engine, progress)
        except (CheckError, LinkError) as error:
            stopped = str(error)
        seconds = time.perf_counter() - started
    answerers = [session.link.answerer for session in sessions] + ["whatever the resumed log names"] * bool(resumed)
    report = Report(
        answerer=" and ".join(dict.fromkeys(answerers)),
        model=model.name,
        model_sha256=model.sha256,
        act=plan.act,
        seed=plan.seed,
        matrices=list(rows.results.values()),
        tally=(engine.tally if engine else sum((session.tally for session in sessions), Tally())) + rows.tally,
        nodes=[NodeShare.of(session) for session in sessions],
        rows_resumed=resumed,
        seconds=seconds,
        stopped=stopped,
        energy=energy,
    )
    if engine:
        report.protocol, report.check, report.jobs = engine.protocol, engine.check, engine.jobs
    elif connection.protocol in ("mac32", "dot6"):
        # Version 1's jobs can be counted even though no node answered.
        report.protocol, report.jobs = (
            connection.protocol,
            PROTOCOLS[connection.protocol](sessions[0]).count_sweep(sweep),
        )
    if witness:
        witness.concluded(report.verdict, stopped, report.energy)
    return report


def _check_rows(works: Iterable[Work], rows: RowCheck, engine: Sweeper, progress: Callable[[int, int], None]) -> None:
    unfinished = None
    try:
        for work in works:
            unfinished = None if work.finished else work
            if work.finished:
                rows.add(work)
            progress(engine.tally.receipts, engine.jobs)
    finally:
        # What came before a break is credited.
        if unfinished:
            rows.add(unfinished)
