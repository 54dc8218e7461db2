"""Each thing that a pass needs, taken away alone. A run never shows most of these by themselves."""

from collections import Counter
from dataclasses import replace

import pytest

from support import keyed_node, run_on
from trinet.report import MatrixResult
from trinet.tally import Tally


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
