"""Looks for the input on which a model strays furthest from the reference. What it finds is a lower bound."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from trinet.compiler.contract.evidence import WorstInput
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.readings import Reading

LENGTH = 24
BROOD = 8
CHANGED_TOKENS = 3


def find_worst_input(
    read: Callable[[Sequence[Piece]], list[Reading]], seeds: Sequence[Reading], vocabulary: int, rounds: int
) -> WorstInput:
    """Climbs from the worst opening of any seed: each round changes a few tokens, and keeps the worst offspring."""

    def opening(reading: Reading) -> NDArray[np.float64]:
        return np.asarray(reading.judged["kl"][:LENGTH])

    def strays(reading: Reading) -> float:
        return fmean(opening(reading).tolist() or [0])

    random = np.random.default_rng(0)
    worst = max(seeds, key=lambda seed: opening(seed).sum())
    first = worst.piece.first
    for _ in range(rounds):
        brood = np.tile(worst.piece.tokens[: first + LENGTH + 1], (BROOD, 1))
        places = random.integers(first + 1, brood.shape[1], (BROOD, CHANGED_TOKENS))
        np.put_along_axis(brood, places, random.integers(vocabulary, size=places.shape), axis=1)
        offspring = read([worst.piece._replace(tokens=tuple(tokens)) for tokens in brood.tolist()])
        worst = max(worst, *offspring, key=strays)
    # The climb starts from a long opening, which has more to change, but a short one may still be worse.
    worst = max(worst, *seeds, key=strays)
    tokens = worst.piece.tokens[:-1][: worst.piece.first + LENGTH]
    return WorstInput(kl=strays(worst), tokens=list(tokens), tried=len(seeds) + rounds * BROOD)
