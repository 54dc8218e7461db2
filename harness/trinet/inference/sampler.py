"""Chooses each token from integer logits, with integer randomness."""

import hashlib
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.inference.decoder import Logits
from trinet.inference.tables import tables
from trinet.model.network import LIMITS

COLDEST, HOTTEST = 0.001, 100
SEED_BYTES = 32
SHARE_BITS = 32


@dataclass(frozen=True)
class Sampler:
    """Keeps no state, so any one choice can be checked alone."""

    temperature: float = 0
    seed: int = 0
    top_k: int = 0
    top_p: float = 1

    def __post_init__(self) -> None:
        if self.temperature and not COLDEST <= self.temperature <= HOTTEST:
            raise InputError(f"the temperature is {self.temperature}; give 0, or {COLDEST} to {HOTTEST}")
        if not 0 <= self.seed < 1 << 8 * SEED_BYTES:
            raise InputError(f"the seed must be from 0 to 2^{8 * SEED_BYTES} - 1")
        if not 0 <= self.top_k <= LIMITS.vocabulary:
            raise InputError(f"top-k must be from 0, which keeps every token, to {LIMITS.vocabulary:,}")
        if not 0 <= self.top_p <= 1:
            raise InputError(f"top-p is {self.top_p}; give 0 to 1")

    def choose(self, logits: Logits, step: int) -> int:
        """The new token number `step`, from its row of logits. Greedy choice gives a tie to the lowest id."""
        if not self.temperature:
            return int(logits.argmax())
        tokens, weights = self.candidates(logits)
        bounds = weights.cumsum()
        digest = hashlib.sha256(self.seed.to_bytes(SEED_BYTES, "big") + step.to_bytes(8, "big")).digest()
        return int(tokens[bounds.searchsorted(int.from_bytes(digest, "big") % int(bounds[-1]), "right")])

    def candidates(self, logits: Logits) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The tokens that top-k and top-p keep, in order of id, and their weights."""
        if self.top_p == 1 and not 0 < self.top_k < len(logits):
            return np.arange(len(logits)), self._weights(logits)
        # Sorting values is several times faster than sorting ids by them.
        best = np.sort(np.partition(logits, -self.top_k)[-self.top_k :] if 0 < self.top_k < len(logits) else logits)
        totals = self._weights(best[::-1]).cumsum()
        needed = -(-int(totals[-1]) * round(self.top_p * 2**SHARE_BITS) >> SHARE_BITS)
        count = int(totals.searchsorted(needed)) + 1
        kept = logits > best[-count]
        kept[np.flatnonzero(logits == best[-count])[: count - np.count_nonzero(kept)]] = True
        return (tokens := np.flatnonzero(kept)), self._weights(logits[tokens])

    def _weights(self, logits: Logits) -> NDArray[np.int64]:
        inverse = round((1 << CONTRACT.fraction_bits) / Fraction(self.temperature))
        bits = CONTRACT.logit_fraction_bits + CONTRACT.fraction_bits
        gaps, drop = np.subtract(int(logits.max()), logits, dtype=np.int64), bits - CONTRACT.table_step_bits
        # Past the table's end the weight is 0 anyway, and stopping there keeps the product in range.
        np.minimum(gaps, (CONTRACT.table_range << bits) // inverse + 1, out=gaps)
        gaps *= inverse
        gaps += 1 << drop - 1
        gaps >>= drop
        return np.asarray(tables().exp.take(gaps, mode="clip"))
