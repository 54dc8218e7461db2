"""A verdict as one HTML page, with no script and nothing to fetch."""

import math
from typing import Any

from trinet.audit.verdict import Timeline, Verdict
from trinet.core.html import render

MARKS = ("holes", "retried", "lost", "rejected", "resumed")
MOST_BARS = 40


def render_report(verdict: Verdict, command: str) -> str:
    return render(
        "trinet.audit",
        "report.html",
        verdict=verdict,
        command=command,
        layers=_map(verdict),
        rate=_rate(verdict.timeline),
    )


def _map(verdict: Verdict) -> dict[str, dict[str, tuple[str, int, int]]]:
    """By layer and kind of matrix: its state, and its results checked and due."""
    layers: dict[str, dict[str, tuple[str, int, int]]] = {}
    for name, (checked, due) in verdict.coverage.get("by_matrix", {}).items():
        failed = verdict.failure is not None and verdict.failure.matrix == name
        layer, kind = name.split(".")
        state = "fail" if failed else "pass" if checked == due else "incomplete"
        layers.setdefault(layer, {})[kind] = state, checked, due
    return layers


def _rate(timeline: Timeline) -> dict[str, Any]:
    """Bars and marks, placed in percent of the time that the log spans."""
    event, unit = ("receipts", "receipts") if timeline.total("receipts") else ("results", "positions")
    counts, seconds = timeline.series(event), timeline.bin_microseconds / 1e6
    merged = math.ceil(len(counts) / MOST_BARS)
    groups = [(start, counts[start : start + merged]) for start in range(0, len(counts), merged)]
    scale = 100 / len(counts)
    bars = [(start * scale, len(group) * scale, sum(group) / len(group) / seconds) for start, group in groups]
    marks = {
        mark: [((at + 0.5) * scale, count) for at, count in enumerate(timeline.series(mark)) if count] for mark in MARKS
    }
    peak = max(rate for _, _, rate in bars)
    return {"unit": unit, "bars": bars, "marks": marks, "peak": peak, "seconds": len(counts) * seconds}
