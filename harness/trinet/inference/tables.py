"""The lookup tables that stand for every non-linear function. Integer recurrences build them, with no libm."""

import hashlib
from dataclasses import dataclass
from decimal import localcontext
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from trinet.core.numeric_contract import CONTRACT
from trinet.model.rope import PRECISE, TURN

WORKING_BITS = 96
ONE = 1 << WORKING_BITS


@dataclass(frozen=True)
class Tables:
    exp: NDArray[np.int64]
    """exp(-x) for x from 0 to `table_range`. Its last entry is 0."""
    sigmoid: NDArray[np.int64]
    """For x from minus to plus `table_range`."""
    cosine: NDArray[np.int64]
    """Over one turn."""

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(np.concatenate([self.exp, self.sigmoid, self.cosine]).astype("<i4").data).hexdigest()


@cache
def tables() -> Tables:
    decays = _decays()
    rising = _rounded([ONE * ONE // (ONE + decay) for decay in decays], CONTRACT.gate_bits)
    quarter = _rounded(_quarter_cosine(), CONTRACT.cosine_bits)
    half = np.concatenate([quarter[:-1], -quarter[:0:-1]])
    return Tables(
        exp=_rounded(decays, CONTRACT.exp_bits),
        sigmoid=np.concatenate([(1 << CONTRACT.gate_bits) - rising[:0:-1], rising]),
        cosine=np.concatenate([half, -half]),
    )


def _decays() -> list[int]:
    ratio = sum((-1) ** power * term for power, term in enumerate(_series(ONE >> CONTRACT.table_step_bits)))
    values = [ONE]
    for _ in range(CONTRACT.table_range << CONTRACT.table_step_bits):
        values.append(values[-1] * ratio >> WORKING_BITS)
    return values


def _quarter_cosine() -> list[int]:
    with localcontext(PRECISE):
        step = round(TURN * ONE) >> CONTRACT.angle_bits
    first = sum((-1) ** index * term for index, term in enumerate(_series(step)[::2]))
    values = [ONE, first]
    while len(values) <= 1 << (CONTRACT.angle_bits - 2):
        values.append((2 * first * values[-1] >> WORKING_BITS) - values[-2])
    return values


def _series(x: int) -> list[int]:
    """The terms x**n / n!, until they vanish."""
    terms = [ONE]
    while terms[-1]:
        terms.append((terms[-1] * x >> WORKING_BITS) // len(terms))
    return terms


def _rounded(values: list[int], bits: int) -> NDArray[np.int64]:
    shift = WORKING_BITS - bits
    half = 1 << (shift - 1)
    return np.array([(value + half) >> shift for value in values], np.int64)
