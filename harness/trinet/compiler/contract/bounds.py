"""An upper confidence bound on a mean loss, which holds at any sample size and for any distribution.

A gambler starts with 1, and stakes a share of it on each document's loss being below some mean m. If the true mean is
m or more, no bet is favourable, so by Markov's inequality the winnings reach 1/risk with a chance of at most the risk.
The bound is the least m at which they do. Each loss counts as at most a ceiling: without one, no such bound exists.
"""

import math
from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The money is split among several stakes. A large one wins most where losses vary little, which is the usual case.
STAKES = 0.98 / 2 ** np.arange(7)
PURSES = 1 / 2 ** np.array([1, 2, 3, 4, 5, 6, 6])
BISECTIONS = 40
MOST_DOCUMENTS = 10**7


def upper_bound(losses: ArrayLike, ceiling: float, risk: float, documents: int | None = None) -> float:
    """A bound on the mean of `min(loss, ceiling)`. With `documents`, a forecast: what so many like these would give."""
    headroom = _headroom(losses, ceiling)
    safe, unsafe = 0.0, float(headroom.max(initial=0))
    for _ in range(BISECTIONS if unsafe else 0):
        middle = (safe + unsafe) / 2
        safe, unsafe = (middle, unsafe) if _rules_out(headroom, middle, risk, documents) else (safe, middle)
    return ceiling - safe


def documents_needed(losses: ArrayLike, ceiling: float, risk: float, limit: float) -> int | None:
    """How many documents like these would bring the bound down to `limit`. None if no practical number would."""
    headroom, counts = _headroom(losses, ceiling), range(1, MOST_DOCUMENTS)
    if limit >= ceiling > 0:
        return 1
    if ceiling <= 0 or not headroom.size:
        return None
    index = bisect_left(counts, True, key=lambda count: _rules_out(headroom, ceiling - limit, risk, count))
    return counts[index] if index < len(counts) else None


def _headroom(losses: ArrayLike, ceiling: float) -> NDArray[np.float64]:
    return np.maximum(ceiling - np.asarray(losses, np.float64), 0)


def _rules_out(headroom: NDArray[np.float64], mean: float, risk: float, documents: int | None) -> bool:
    """Whether the winnings show that the mean headroom is above `mean`."""
    growth = np.log1p(STAKES[:, None] * (headroom / mean - 1)).mean(axis=1)
    return bool(np.logaddexp.reduce(np.log(PURSES) + (documents or len(headroom)) * growth) >= -math.log(risk))
