"""Looks for the input on which a model strays furthest from the reference. What it finds is a lower bound."""

from collections.abc import Callable, Sequence

import numpy as np

from trinet.precision.corpus import Piece
from trinet.precision.evidence import WorstInput
from trinet.precision.readings import Reading

LENGTH = 24
BROOD = 8
CHANGED_TOKENS = 3


def find_worst_input(
    read: Callable[[Sequence[Piece]], list[Reading]], seeds: Sequence[Reading], vocabulary: int, rounds: int
) -> WorstInput:
    """Climbs from the worst opening of any seed: each round changes a few tokens, and keeps the worst offspring."""

    def strays(reading: Reading) -> float:
        return float(reading.tokens["kl"][:LENGTH].mean())

    random = np.random.default_rng(0)
    worst = max(seeds, key=lambda seed: seed.tokens["kl"][:LENGTH].sum())
    for _ in range(rounds):
        brood = np.tile(worst.piece.tokens[: LENGTH + 1], (BROOD, 1))
        places = random.integers(1, brood.shape[1], (BROOD, CHANGED_TOKENS))
        np.put_along_axis(brood, places, random.integers(vocabulary, size=places.shape), axis=1)
        offspring = read([worst.piece._replace(tokens=tuple(tokens)) for tokens in brood.tolist()])
        worst = max(worst, *offspring, key=strays)
    # The climb starts from a long opening, which has more to change, but a short one may still be worse.
    worst = max(worst, *seeds, key=strays)
    return WorstInput(
        kl=strays(worst), tokens=list(worst.piece.tokens[:-1][:LENGTH]), tried=len(seeds) + rounds * BROOD
    )
