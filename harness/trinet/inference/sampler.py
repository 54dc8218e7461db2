"""Chooses each token from integer logits, with integer randomness."""

import hashlib
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.inference.decoder import Logits
from trinet.inference.tables import tables

COLDEST, HOTTEST = 0.001, 100
SEED_BYTES = 32


@dataclass(frozen=True)
class Sampler:
    """Keeps no state, so any one choice can be checked alone."""

    temperature: float = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.temperature, int | float | np.number) or not isinstance(self.seed, int | np.integer):
            raise InputError("the temperature must be a number, and the seed a whole number")
        vars(self).update(temperature=float(self.temperature), seed=int(self.seed))
        if self.temperature and not COLDEST <= self.temperature <= HOTTEST:
            raise InputError(f"the temperature is {self.temperature}; give 0, or {COLDEST} to {HOTTEST}")
        if not 0 <= self.seed < 1 << 8 * SEED_BYTES:
            raise InputError(f"the seed must be from 0 to 2^{8 * SEED_BYTES} - 1")

    def choose(self, logits: Logits, step: int) -> int:
        """The new token number `step`, from its row of logits. Greedy choice gives a tie to the lowest id."""
        if not self.temperature:
            return int(logits.argmax())
        inverse = round((1 << CONTRACT.fraction_bits) / Fraction(self.temperature))
        gaps = int(logits.max()) - logits.astype(np.int64)
        bits = CONTRACT.logit_fraction_bits + CONTRACT.fraction_bits
        scaled, drop = (
            np.minimum(gaps, (CONTRACT.table_range << bits) // inverse + 1) * inverse,
            bits - CONTRACT.table_step_bits,
        )
        bounds = tables().exp.take(scaled + (1 << drop - 1) >> drop, mode="clip").cumsum()
        digest = hashlib.sha256(self.seed.to_bytes(SEED_BYTES, "big") + step.to_bytes(8, "big")).digest()
        return int(bounds.searchsorted(int.from_bytes(digest, "big") % int(bounds[-1]), "right"))
