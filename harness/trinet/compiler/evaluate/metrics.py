"""Turns readings into each document's loss, for each of the contract's metrics."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from trinet.compiler.contract.clauses import slice_clauses
from trinet.compiler.contract.evidence import Result, Sample
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.readings import Reading

ANSWERS = ""
"""The slice of the pieces that hold protected answers. No slice of a contract has this name."""
STORED_DIGITS = 5

LOSSES: dict[str, Callable[[NDArray[Any], Any], NDArray[Any]]] = {
    "mean_kl": lambda tokens, _: tokens["kl"],
    "tail_kl": lambda tokens, limit: tokens["kl"] > limit.above,
    "top1_agreement": lambda tokens, _: tokens["disagrees"],
    "perplexity_ratio": lambda tokens, _: tokens["added_surprise"],
    "calibration_shift": lambda tokens, _: tokens["added_overconfidence"],
}
"""Each token's loss, given the tokens and the contract's limit."""


def by_document(losses: Iterable[tuple[Piece, NDArray[Any]]]) -> Sample:
    """A document counts once, by its first piece. One on which nothing was answered does not count."""
    means: dict[str, tuple[bool, float]] = {}
    for piece, values in losses:
        if len(values):
            means.setdefault(piece.document, (piece.long, float(f"{values.mean():.{STORED_DIGITS}g}")))
    long, short = ([mean for is_long, mean in means.values() if is_long == wanted] for wanted in (True, False))
    return Sample(losses=long + short, long=len(long))


def judge(contract: Contract, readings: Sequence[Reading]) -> list[Result]:
    """Every clause on the slices that `readings` come from, and on the protected answers if they are among them."""
    results, slices = [], defaultdict(list)
    for reading in readings:
        slices[reading.piece.slice].append(reading)
    answers = slices.pop(ANSWERS, [])
    for name, own in slices.items():
        limits, tokens = contract.limits(name), sum(len(reading.judged) for reading in own)
        for clause in slice_clauses(contract, name):
            losses, limit = LOSSES[clause.metric], limits[clause.metric]
            sample = by_document((reading.piece, losses(reading.judged, limit)) for reading in own)
            results.append(clause.judge(sample, tokens))
    if answers:
        results.append(Result.exact("changed_answers", sum(map(_changed, answers)), 0))
    return results


def added_kl(low: Sequence[Reading], high: Sequence[Reading]) -> list[float]:
    """What `high` adds to the mean KL of `low` on each document that both have read."""
    above = {reading.piece: reading for reading in high}
    text = (below for below in low if below.piece.slice != ANSWERS and below.piece in above)
    return by_document((below.piece, above[below.piece].judged["kl"] - below.judged["kl"]) for below in text).losses


def _changed(reading: Reading) -> bool:
    unanswered = len(reading.tokens) < len(reading.piece.tokens) - 1
    return unanswered or bool(reading.judged["wrong"].any())
