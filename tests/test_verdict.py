"""Each thing that a pass needs, taken away alone. A run never shows most of these by themselves."""

from collections import Counter
from dataclasses import replace

import pytest

from support import keyed_node, run_on
from trinet import CheckError, LinkError
from trinet.core.task import Tally
from trinet.runner.outcome import Outcome
from trinet.verify.report import MatrixResult


@pytest.mark.parametrize(
    "change",
    [
        {"jobs": 1601},
        {"jobs": 1599},
        {"jobs": 0, "tally": Tally()},
        {"matrices": [MatrixResult("0.gate", 400, 399)]},
        {"matrices": []},
        {"stopped": "the link broke"},
        {"tally": Tally(receipts=1600, rejected=Counter(hole=1))},
    ],
)
def test_a_report_that_lacks_anything_does_not_pass(tiny, change):
    report = run_on(keyed_node(), tiny)
    assert (report.verdict, replace(report, **change).verdict) == ("pass", "incomplete")


def test_a_run_with_no_jobs_passes_only_if_its_log_held_every_row(tiny):
    report = replace(run_on(keyed_node(), tiny), jobs=0, tally=Tally())
    assert [replace(report, rows_resumed=rows).verdict for rows in (400, 399)] == ["pass", "incomplete"]


@pytest.mark.parametrize(
    ("error", "rejected", "verdict"),
    [(None, 0, "pass"), (CheckError(), 0, "fail"), (LinkError(), 0, "incomplete"), (None, 1, "incomplete")],
)
def test_a_text_passes_only_with_no_error_and_no_rejection(error, rejected, verdict):
    assert Outcome("", Tally(rejected=Counter(["hole"] * rejected)), [], 0, error, None).verdict == verdict
