"""Each thing that a pass needs, taken away alone. A run never shows most of these by themselves."""

import pytest

from support import random_matrix
from trinet import CheckError, LinkError
from trinet.core.tally import Failure
from trinet.core.task import Task
from trinet.engine.workload import Assignment
from trinet.verify.rows import RowCheck

MATRIX = random_matrix(4, 4)


def rows_with(exact, receipts):
    """A run of four rows, of which the first `exact` are."""
    task = Task()
    task.tally_of(None).receipts = receipts
    rows = RowCheck([Assignment(MATRIX, range(1))], task)
    assert rows.resume([Assignment(MATRIX.part(exact, 4), range(1))] if exact < 4 else []) == exact
    return rows


@pytest.mark.parametrize(
    ("exact", "receipts", "jobs", "resumed", "whole"),
    [
        (4, 16, 16, 0, True),
        (4, 16, 17, 0, False),
        (4, 16, 15, 0, False),
        (3, 16, 16, 0, False),
        (4, 0, 0, 0, False),
        (4, 0, 0, 3, False),
        (4, 0, 0, 4, True),
    ],
)
def test_a_run_is_whole_only_with_every_receipt_and_every_row(exact, receipts, jobs, resumed, whole):
    assert rows_with(exact, receipts).is_whole(jobs, resumed) is whole


def test_a_run_of_nothing_is_not_whole():
    assert not RowCheck([], Task()).is_whole(0, 0)


@pytest.mark.parametrize(
    ("error", "rejected", "whole", "verdict"),
    [
        (None, None, True, "pass"),
        (None, None, False, "incomplete"),
        (CheckError(), None, True, "fail"),
        (LinkError(), None, True, "incomplete"),
        (None, "hole", True, "incomplete"),
        (None, "tag", True, "fail"),
        (KeyboardInterrupt(), "tag", False, "fail"),
    ],
)
def test_a_task_passes_only_if_it_is_whole_with_no_error_and_no_rejection(error, rejected, whole, verdict):
    task = Task()
    if rejected:
        task.reject(None, rejected, lambda: Failure(rejected, "here", "because"))
    assert task.verdict(error, whole) == verdict
