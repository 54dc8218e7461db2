"""The main job: multiply a model's matrices on nodes, and check every receipt and every row."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from trinet.core.task import Task
from trinet.engine.workload import Assignment, NodeBackedEngine
from trinet.model.load import read_model
from trinet.model.types import Model
from trinet.runner.connection import Connection
from trinet.runner.outcome import Outcome, carry_out
from trinet.verify.plan import Plan
from trinet.verify.rows import MatrixResult, RowCheck


@dataclass(frozen=True)
class Report(Outcome):
    model: str
    model_sha256: str
    rounded_to: int | None
    act: str
    seed: int
    protocol: str | None
    check: str | None
    jobs: int
    matrices: list[MatrixResult]
    rows_resumed: int
    """Exact rows that were taken from the log of an earlier run."""

    @property
    def node_id(self) -> str | None:
        return ", ".join(node.node_id for node in self.nodes if node.node_id) or None

    @property
    def rows(self) -> int:
        return sum(matrix.rows for matrix in self.matrices)

    @property
    def rows_exact(self) -> int:
        return sum(matrix.rows_exact for matrix in self.matrices)

    def as_json(self) -> dict[str, Any]:
        return self.facts("row", self.rows_exact) | {
            name: getattr(self, name) for name in ("node_id", "rows", "rows_exact")
        }


def run(
    plan: Plan | None = None,
    connection: Connection | None = None,
    model: Model | None = None,
    progress: Callable[[int, int], None] = lambda receipts, jobs: None,
    witness: Task | None = None,
    left: Sequence[Assignment] | None = None,
) -> Report:
    """A failed check or a broken link is the report's verdict. Bad input raises `InputError`.

    Once a check has failed, even Ctrl-C or a full disk ends in a report, which names it in `stopped`.
    `witness` is a log. `left` is what remains of the plan, if the rest is in a log that has been audited.
    """
    plan, connection, model = plan or Plan(), connection or Connection(protocol="mac32"), model or read_model()
    task, workload = witness or Task(), plan.workload(model)
    rows = RowCheck(workload.assignments, task)
    resumed = 0 if left is None else rows.resume(left)
    workload = workload if left is None else replace(workload, assignments=left)
    engine: NodeBackedEngine | None = None

    def check(greeted: NodeBackedEngine) -> None:
        nonlocal engine
        engine, unfinished = greeted, None
        try:
            with closing(engine.work_through(workload, task)) as works:
                for work in works:
                    unfinished = None if work.finished else work
                    if work.finished:
                        rows.add(work)
                    progress(task.receipts, engine.jobs)
        finally:
            # What came before a break is credited.
            if unfinished:
                rows.add(unfinished)

    outcome = carry_out(check, connection, task, None, lambda: bool(engine and rows.is_whole(engine.jobs, resumed)))
    if resumed:
        outcome = replace(outcome, answerer=f"{outcome.answerer} and whatever the resumed log names")
    return Report(
        **vars(outcome),
        model=model.name,
        model_sha256=model.sha256,
        rounded_to=model.rounded_to,
        act=plan.act,
        seed=plan.seed,
        protocol=engine.protocol if engine else connection.protocol,
        check=engine.check if engine else None,
        jobs=engine.jobs if engine else workload.jobs_on_any_node(connection.protocol),
        matrices=list(rows.results.values()),
        rows_resumed=resumed,
    )
