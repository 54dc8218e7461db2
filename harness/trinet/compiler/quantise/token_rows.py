"""Rounds the embedding and the head to the fewest bits whose measured KL is within an allowance."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from trinet.compiler.quantise.rounding import Feedback
from trinet.compiler.reference.float_pass import Reference, Singles
from trinet.core.numeric_contract import CONTRACT
from trinet.model.network import TokenRows
from trinet.model.quantise import to_token_rows

WIDTHS = range(4, CONTRACT.operand_limit.bit_length() + 1)
"""In bits, with the sign. The contract's own width is the next."""
SHRINKAGE = 0.3
"""More than a block matrix has: passed-on errors are larger, and a tied head's are the embedding's too."""
BLOCK_ROWS = 1024


def narrow_rows(
    model: Reference, states: Singles, allowance: float, kl_of: Callable[[Reference], float]
) -> dict[str, TokenRows]:
    """By field of a network, where fewer bits will do. `states` is a sample of what the head is multiplied by."""
    tables = [("embedding", "head")] if model.head is model.embedding else [("embedding",), ("head",)]
    feedback = Feedback.of(states.T @ states, SHRINKAGE)

    def narrowest(names: tuple[str, ...]) -> dict[str, TokenRows]:
        @cache
        def rounded(bits: int) -> TokenRows:
            return round_rows(getattr(model, names[0]), bits, feedback if "head" in names else None)

        def fits(bits: int) -> bool:
            floats = (rounded(bits).codes[:] * _steps(rounded(bits))[:, None]).astype(np.float32)
            candidate = replace(
                model,
                embedding=floats if "embedding" in names else model.embedding,
                head=floats if "head" in names else model.head,
            )
            return kl_of(candidate) <= allowance / len(tables)

        at = bisect_left(WIDTHS, True, key=fits)
        return dict.fromkeys(names, rounded(WIDTHS[at])) if at < len(WIDTHS) else {}

    return {name: rows for names in tables for name, rows in narrowest(names).items()}


def round_rows(weights: Singles, bits: int, feedback: Feedback | None) -> TokenRows:
    """With `feedback`, each error is passed along its row, so that the errors in a logit cancel."""
    rows = to_token_rows(weights, limit := 2 ** (bits - 1) - 1)
    if feedback is None:
        return rows
    codes, steps = np.empty(weights.shape, np.int16), _steps(rows)
    for start in range(0, len(weights), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        # A column's exact values are replaced by its errors once it is rounded.
        errors = np.ascontiguousarray(weights[block, feedback.order].T / steps[block], np.float32)
        for at, column in enumerate(feedback.order):
            codes[block, column] = np.rint(errors[at] + feedback.shares[at, :at] @ errors[:at]).clip(-limit, limit)
            errors[at] -= codes[block, column]
    return replace(rows, codes=codes)


def _steps(rows: TokenRows) -> Singles:
    return np.ldexp(rows.scales.multipliers, rows.scales.exponent).astype(np.float32)
