"""RoPE's frequencies as integers, worked out in decimal arithmetic, which is the same on every platform."""

from collections.abc import Callable
from decimal import Context, Decimal, localcontext

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT

PRECISE = Context(prec=50)
TURN = Decimal("6.2831853071795864769252867665590057683943387987502")

Slowdown = Callable[[int, Decimal], Decimal]
"""Given a pair's index and its wavelength in positions, what its frequency is divided by."""


def rope_frequencies(base: float, head_size: int, slowdown: Slowdown | None = None) -> NDArray[np.int64]:
    if not 1 <= base <= 1e12:
        raise InputError(f"the RoPE base is {base}, outside 1..1e12")
    frequencies = []
    with localcontext(PRECISE):
        ratio, wavelength = (Decimal(base).ln() * 2 / head_size).exp(), TURN
        for pair in range(head_size // 2):
            divisor = slowdown(pair, wavelength) if slowdown else Decimal(1)
            if not (divisor.is_finite() and divisor >= 1):
                raise InputError(f"a RoPE scaling factor is {divisor:.6}, and must be at least 1")
            frequencies.append(round(2**CONTRACT.phase_bits / (wavelength * divisor)))
            wavelength *= ratio
    return np.array(frequencies, np.int64)


def llama3_slowdown(factor: float, low: float, high: float, trained_context: int) -> Slowdown:
    """Pairs that turn under `low` times in the trained context slow by `factor`; those over `high`, not at all."""
    if not (0 < low < high and factor >= 1):
        raise InputError("the llama3 RoPE scaling needs 0 < low_freq_factor < high_freq_factor, and a factor from 1")

    def slowdown(pair: int, wavelength: Decimal) -> Decimal:
        share = (trained_context / wavelength - Decimal(low)) / (Decimal(high) - Decimal(low))
        kept = min(max(share, Decimal(0)), Decimal(1))
        return 1 / (kept + (1 - kept) / Decimal(factor))

    return slowdown
