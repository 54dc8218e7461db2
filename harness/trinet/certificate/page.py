"""A certificate as an HTML page, with each metric plotted against complete size."""

import math
from typing import Any

from trinet.certificate.document import Certificate
from trinet.compiler.contract.evidence import Result
from trinet.core.html import render

REPORT = "report.html"
MARGIN = 10
"""Percent of a plot that is left free on each side."""


def render_report(certificate: Certificate) -> str:
    levels = certificate.evidence.levels
    megabytes = [(level.model_bits + certificate.bits.assurance) / 8e6 for level in levels]
    by_clause = zip(*(level.results for level in levels), strict=True)
    plots = [_plot(megabytes, results) for results in by_clause]
    return render("trinet.certificate", "certificate.html", certificate=certificate, megabytes=megabytes, plots=plots)


def _plot(sizes: list[float], results: tuple[Result, ...]) -> dict[str, Any]:
    """One clause at every level, placed in percent. Losses that span decades get a logarithmic axis."""
    clause = results[0]
    values = [clause.limit, *(value for result in results for value in (result.estimate, result.bound))]
    logarithmic = clause.ideal == 0 and max(values) > 10 * min(values) > 0
    scale = math.log if logarithmic else float

    def height(value: float) -> float:
        return 100 - _percent(scale(value), scale(min(values)), scale(max(values)))

    points = [
        {"x": _percent(size, sizes[0], sizes[-1]), "y": height(result.estimate), "reach": height(result.bound)}
        | {"size": size, "result": result}
        for size, result in zip(sizes, results, strict=True)
    ]
    return {"clause": clause, "points": points, "limit": height(clause.limit), "logarithmic": logarithmic}


def _percent(value: float, low: float, high: float) -> float:
    return round(MARGIN + (100 - 2 * MARGIN) * (value - low) / (high - low), 2) if high > low else 50
