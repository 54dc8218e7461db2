"""The main job: multiply a model's matrices on nodes, and check every receipt and every row."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from trinet.certificate.loading import load_model
from trinet.engine.witness import Witness
from trinet.engine.workload import NodeBackedEngine, Piece, Workload
from trinet.model.types import Model
from trinet.runner.connection import Connection
from trinet.runner.outcome import on_nodes
from trinet.verify.plan import Plan
from trinet.verify.report import Report
from trinet.verify.rows import RowCheck

Progress = Callable[[int, int], None]


def run(
    plan: Plan | None = None,
    connection: Connection | None = None,
    model: Model | None = None,
    progress: Progress = lambda receipts, jobs: None,
    witness: Witness | None = None,
    left: Sequence[Piece] | None = None,
) -> Report:
    """A failed check or a broken link is the report's verdict. Bad input raises `InputError`.

    Once a check has failed, even Ctrl-C or a full disk ends in a report, which names it in `stopped`.
    `left` is what remains of the plan, if the rest is in a log that has been audited.
    """
    plan, connection, model = plan or Plan(), connection or Connection(protocol="mac32"), model or load_model()
    sweep = plan.sweep(model)
    rows = RowCheck(sweep.pieces, witness := witness or Witness())
    resumed = 0 if left is None else rows.resume(left)
    checker = _Checker(sweep if left is None else replace(sweep, pieces=left), rows, progress)
    outcome = on_nodes(checker.check, connection, witness)
    engine = checker.engine
    report = Report(
        answerer=outcome.answerer + " and whatever the resumed log names" * bool(resumed),
        model=model.name,
        model_sha256=model.sha256,
        act=plan.act,
        seed=plan.seed,
        matrices=list(rows.results.values()),
        tally=outcome.tally + rows.tally,
        protocol=engine.protocol if engine else connection.protocol,
        check=engine.check if engine else None,
        nodes=outcome.nodes,
        jobs=engine.jobs if engine else checker.sweep.jobs_on_any_node(connection.protocol),
        rows_resumed=resumed,
        seconds=outcome.seconds,
        stopped=outcome.stopped,
        energy=outcome.energy,
    )
    witness.concluded(report.verdict, report.stopped, report.energy)
    return report


class _Checker:
    def __init__(self, sweep: Workload, rows: RowCheck, progress: Progress) -> None:
        self.sweep, self._rows, self._progress = sweep, rows, progress
        self.engine: NodeBackedEngine | None = None
        """None if the greetings failed."""

    def check(self, engine: NodeBackedEngine) -> None:
        self.engine, unfinished = engine, None
        try:
            with closing(engine.sweep(self.sweep)) as works:
                for work in works:
                    unfinished = None if work.finished else work
                    if work.finished:
                        self._rows.add(work)
                    self._progress(engine.tally.receipts, engine.jobs)
        finally:
            # What came before a break is credited.
            if unfinished:
                self._rows.add(unfinished)
