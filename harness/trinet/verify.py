"""The main job: multiply a model's matrices on a node, and check every receipt and every row."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from trinet.connection import PROTOCOLS, Connection, engine_for, open_session
from trinet.engine.node import NodeEngine
from trinet.engine.work import Work
from trinet.errors import CheckError, LinkError
from trinet.keys import node_name
from trinet.matrix import Matrix
from trinet.model.load import load_model
from trinet.model.types import Model
from trinet.plan import Plan
from trinet.report import ROW_SUM, MatrixResult, Report
from trinet.tally import Failure, Tally
from trinet.trits import Integers

ORACLE_TILE = 1 << 18


def run(
    plan: Plan | None = None,
    connection: Connection | None = None,
    model: Model | None = None,
    progress: Callable[[Report], None] = lambda report: None,
) -> Report:
    """A failed check or a broken link is the report's verdict. Bad input raises `InputError`."""
    plan, connection, model = plan or Plan(), connection or Connection(protocol="mac32"), model or load_model()
    matrices = plan.select(model)
    with open_session(connection) as session:
        results = [MatrixResult(matrix.name, matrix.rows * plan.vectors) for matrix in matrices]
        link = session.link
        report = Report(link.name, link.answerer, model.name, model.sha256, plan.act, plan.seed, results, session.tally)
        started = time.perf_counter()
        try:
            # Version 1's jobs can be counted even if no node answers.
            if connection.protocol in ("mac32", "dot6"):
                _announce(PROTOCOLS[connection.protocol](session), plan, matrices, report)
            engine = engine_for(session, connection.protocol)
            _announce(engine, plan, matrices, report)
            _multiply(engine, plan, matrices, report, progress)
        except (CheckError, LinkError) as error:
            report.stopped = str(error)
        report.seconds = time.perf_counter() - started
        report.node_id = None if session.node_id is None else node_name(session.node_id)
    return report


def _announce(engine: NodeEngine, plan: Plan, matrices: list[Matrix], report: Report) -> None:
    report.protocol, report.check = engine.protocol, engine.check
    report.jobs = sum(engine.count_jobs((matrix,), plan.vectors, plan.digits) for matrix in matrices)


def _multiply(
    engine: NodeEngine, plan: Plan, matrices: list[Matrix], report: Report, progress: Callable[[Report], None]
) -> None:
    results = dict(zip(matrices, report.matrices, strict=True))
    works = (
        Work([matrix], plan.test_vectors(matrix, batch), plan.digits, batch.start)
        for matrix in matrices
        for batch in plan.batches()
    )
    unfinished = None
    try:
        for work in engine.stream(works, last=True):
            unfinished = None if work.finished else work
            if work.finished:
                results[work.stack[0]].rows_exact += _exact_rows(work, report.tally)
            progress(report)
    finally:
        if unfinished:
            results[unfinished.stack[0]].rows_exact += _exact_rows(unfinished, report.tally)


def _exact_rows(work: Work, tally: Tally) -> int:
    """Count the rows that have all their receipts and equal the model's own dot product."""
    (matrix,), (got,), (complete,) = work.stack, work.products(), work.complete()
    due = row_sums(matrix, work.vectors)
    exact = got == due

    def describe(vector: int, row: int) -> Failure:
        detail = f"its receipts all count and sum to {got[vector, row]}, but the model's weights give {due[vector, row]}"
        return Failure(ROW_SUM, f"{matrix.name} row {row}, vector {work.first_vector + vector}", detail)

    for vector, row in np.argwhere(complete & ~exact).tolist():
        tally.reject(ROW_SUM, partial(describe, vector, row))
    return int((complete & exact).sum())


def row_sums(matrix: Matrix, vectors: Integers) -> NDArray[np.int64]:
    """The oracle: from the model's own integers, with no digits, chunks or packing. Float64 holds every sum exactly."""
    step = max(1, ORACLE_TILE // matrix.columns)
    columns = vectors.T.astype(float)
    tiles = [matrix.weights[row : row + step].astype(float) @ columns for row in range(0, matrix.rows, step)]
    return np.concatenate(tiles).T.astype(np.int64)
