"""Shows that the contract's metrics can tell a broken model from an equal one, before any is trusted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from trinet.compiler.contract.evidence import Controls, Result
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.metrics import ANSWERS, judge
from trinet.compiler.evaluate.worst_input import find_worst_input
from trinet.compiler.reference.float_pass import Reference
from trinet.compiler.reference.symmetry import disguised
from trinet.core.errors import CheckError
from trinet.model.network import Network

TOKENS_A_SLICE = 384
SHARPENING_BITS = 3


def damaged(one_plane: Network) -> Network:
    """Crudely rounded, with its logits reversed and stretched, so that it is both wrong and sure of itself."""
    weights = one_plane.final_norm.weights
    weights = replace(weights, multipliers=-weights.multipliers, exponent=weights.exponent + SHARPENING_BITS)
    return replace(one_plane, final_norm=replace(one_plane.final_norm, weights=weights))


def run_controls(contract: Contract, evaluator: Evaluator, one_plane: Network, pieces: Sequence[Piece]) -> Controls:
    """Both are judged by their estimates, so that a wide bound cannot stand in for a metric that sees nothing."""
    few = _few(pieces)

    def results(model: Network | Reference) -> list[Result]:
        found = judge(contract, readings := evaluator.read(model, few))
        if limit := contract.worst_input_kl:
            worst = find_worst_input(lambda more: evaluator.read(model, more), readings, model.shape.vocabulary, 1)
            found.append(Result.exact("worst_input_kl", worst.kl, limit.max))
        return [result.without_sample() for result in found]

    controls = Controls(damaged=results(damaged(one_plane)), equivalent=results(disguised(evaluator.reference, seed=0)))
    for result in controls.damaged:
        if result.allows(result.estimate):
            raise CheckError(f"no certificate, since a deliberately damaged model passes: {result}; tighten the limit")
    for result in controls.equivalent:
        if not result.allows(result.estimate):
            raise CheckError(f"no certificate, since an exactly equivalent model fails: {result}")
    return controls


def _few(pieces: Sequence[Piece]) -> list[Piece]:
    few, tokens, counts = [], Counter[str](), Counter[str]()
    for piece in pieces:
        if piece.slice == ANSWERS or tokens[piece.slice] < TOKENS_A_SLICE or counts[piece.slice] < 2:
            few.append(piece)
            tokens[piece.slice] += len(piece.tokens) - piece.first
            counts[piece.slice] += 1
    return few
