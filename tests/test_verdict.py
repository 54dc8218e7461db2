"""Each thing that a pass needs, taken away alone. A run never shows most of these by themselves."""

from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import Mock

import pytest

from support import keyed_node, random_matrix, run_on
from trinet import CheckError, Connection, InputError, LinkError
from trinet.core.tally import Failure
from trinet.core.task import Peer, Task
from trinet.engine.workload import Assignment
from trinet.runner.connection import open_sessions
from trinet.runner.outcome import carry_out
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


def test_the_first_failure_is_the_one_that_stands_and_a_witness_learns_whose_it_was():
    task, peer, heard = Task(), Peer("port", "a node"), []
    peer.node_id, task.on_trouble = 7, lambda node_id, *_: heard.append(node_id)
    for where in "first", "second":
        task.reject(peer, "tag", partial(Failure, "tag", where, ""))
    assert (task.failure.where, peer.failure.where, heard) == ("first", "first", [7, 7])


@pytest.mark.parametrize(
    ("port", "has_failed", "error", "verdict"),
    [
        ("virtual", False, None, "pass"),
        ("cpu", False, None, "pass"),
        ("virtual", False, LinkError("cut"), "incomplete"),
        ("cpu", False, LinkError("cut"), None),
        ("cpu", False, CheckError("wrong"), "fail"),
        ("cpu", False, InputError("full"), None),
        ("cpu", True, InputError("full"), "fail"),
    ],
)
def test_how_work_ends_is_its_outcome_unless_it_is_bad_input(port, has_failed, error, verdict):
    def use(engine):
        if has_failed:
            task.reject(None, "tag", partial(Failure, "tag", "here", ""))
        if error:
            raise error

    (task := Task()).on_end = ended = Mock()
    with nullcontext() if verdict else pytest.raises(type(error)):
        outcome = carry_out(use, Connection(port), task)
        assert (outcome.verdict, outcome.stopped) == (verdict, error and str(error))
        assert ("CPU" in outcome.answerer) == (port == "cpu")
        ended.assert_called_once_with(verdict, outcome.stopped, None)


@pytest.mark.parametrize("fault", [None, "wrong-answer"])
def test_trouble_in_closing_a_port_costs_any_report_but_a_failures(tiny, monkeypatch, fault):
    @contextmanager
    def sessions(connection):
        with open_sessions(connection) as opened:
            yield opened
        raise OSError("cannot close")

    monkeypatch.setattr("trinet.runner.outcome.open_sessions", sessions)
    with nullcontext() if fault else pytest.raises(OSError, match="cannot close"):
        assert run_on(keyed_node(fault), tiny).verdict == "fail"
