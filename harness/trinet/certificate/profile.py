"""Tells whether new documents look like those that a certificate rests on. It needs no float model.

A document is strange if, for every slice, it lies outside all of that slice's acceptance documents: in the model's
surprise, either way, or in the rarity of its tokens.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from scipy.special import betaln, gammaln

from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.readings import Reading
from trinet.core.schema import Record

BUCKETS = 1024
EDGES = 3


class Profile(Record, frozen=True):
    """A slice's acceptance documents, by the piece drawn from each."""

    documents: Annotated[int, Meta(ge=1)]
    token_counts: Annotated[list[int], Meta(min_length=BUCKETS, max_length=BUCKETS)]
    """In the calibration text, by token id modulo the number of counts."""
    least_surprise: float
    most_surprise: float
    most_rarity: float

    @classmethod
    def of(cls, calibration: Sequence[Piece], acceptance: Sequence[Reading]) -> "Profile":
        counts = np.bincount(np.concatenate([_buckets(piece) for piece in calibration]), minlength=BUCKETS).tolist()
        surprises = [reading.judged["surprise"].mean() for reading in acceptance]
        return cls(
            documents=len(acceptance),
            token_counts=counts,
            least_surprise=min(surprises),
            most_surprise=max(surprises),
            most_rarity=max(_rarity(counts, reading.piece) for reading in acceptance),
        )

    def holds(self, piece: Piece, surprise: float) -> bool:
        familiar = _rarity(self.token_counts, piece) <= self.most_rarity
        return familiar and self.least_surprise <= surprise <= self.most_surprise


class Strangeness(NamedTuple):
    documents: int
    strange: int
    chance: float
    """Of at least this many strange documents, had they come from the domain."""


def strangeness(profiles: Sequence[Profile], pieces: Sequence[Piece], surprises: Sequence[float]) -> Strangeness:
    pairs = zip(pieces, surprises, strict=True)
    strange = sum(not any(profile.holds(*pair) for profile in profiles) for pair in pairs)
    return Strangeness(len(pieces), strange, chance_of(profiles, strange, len(pieces)))


def chance_of(profiles: Sequence[Profile], strange: int, documents: int) -> float:
    """n samples cut a range into n + 1 equally likely gaps, so the count past its edges is beta-binomial."""
    inner = min(profile.documents for profile in profiles) + 1 - EDGES
    if inner <= 0:
        return 1.0
    counts = np.arange(strange, documents + 1)
    ways = gammaln(documents + 1) - gammaln(counts + 1) - gammaln(documents - counts + 1)
    return min(float(np.exp(ways + betaln(counts + EDGES, documents - counts + inner) - betaln(EDGES, inner)).sum()), 1)


def _buckets(piece: Piece) -> NDArray[np.int64]:
    return np.array(piece.tokens[piece.first + 1 :], np.int64) % BUCKETS


def _rarity(counts: list[int], piece: Piece) -> float:
    return float(-np.log((np.array(counts)[_buckets(piece)] + 0.5) / (sum(counts) + BUCKETS / 2)).mean())
