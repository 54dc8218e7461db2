"""One-sided confidence bounds on a mean over tokens, where only whole documents are independent."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

Doubles = NDArray[np.float64]

ENOUGH_DOCUMENTS = 16
"""With fewer, resampling says little about skew, and a bound rests on the documents' means being normal."""
RESAMPLES = 4000
BLOCK_DRAWS = 1 << 20


class Sample(NamedTuple):
    """A figure's sum over the tokens of each document, and the counts of those tokens."""

    sums: Doubles
    counts: Doubles

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.counts.sum())

    def negated(self) -> "Sample":
        return Sample(-self.sums, self.counts)


def mean_bound(sample: Sample, risk: float) -> float:
    """The larger of Student's bound and the studentised bootstrap's, which allows for a long upper tail."""
    documents = len(sample.sums)
    mean, error = _mean_and_error(*sample)
    reach = stdtrit(documents - 1, 1 - risk)
    if documents >= ENOUGH_DOCUMENTS and error > 0:
        random, block, pivots = np.random.default_rng(0), max(BLOCK_DRAWS // documents, 1), []
        # The largest of n pivots leaves a risk of 1 in n.
        resamples = max(RESAMPLES, math.ceil(1 / risk))
        for start in range(0, resamples, block):
            drawn = random.integers(documents, size=(min(block, resamples - start), documents))
            means, errors = _mean_and_error(sample.sums[drawn], sample.counts[drawn])
            # A resample can miss every document that varies.
            pivots.append((mean - means) / np.maximum(errors, error / documents))
        reach = max(reach, np.quantile(np.concatenate(pivots), 1 - risk, method="higher"))
    return float(mean + reach * error)


def share_bound(sample: Sample, risk: float) -> float:
    """Failures cluster, and a sample tends to miss the worst documents, so its own worst one may count twice."""
    worst = np.argmax(sample.sums - sample.mean * sample.counts)
    repeated = Sample(*(np.append(column, column[worst]) for column in sample))
    return max(_korn_graubard(sample, risk), _korn_graubard(repeated, risk))


def _korn_graubard(sample: Sample, risk: float) -> float:
    """Clopper and Pearson's bound, on as many independent tokens as would vary this much."""
    (share, error), tokens = _mean_and_error(*sample), sample.counts.sum()
    if share == 1:
        return 1.0
    effective = min(share * (1 - share) / error**2, tokens) if error > 0 else tokens
    effective *= min((stdtrit(tokens - 1, 1 - risk) / stdtrit(len(sample.sums) - 1, 1 - risk)) ** 2, 1)
    return float(betaincinv(share * effective + 1, (1 - share) * effective, 1 - risk))


def _mean_and_error(sums: Doubles, counts: Doubles) -> tuple[Doubles, Doubles]:
    documents, tokens = sums.shape[-1], counts.sum(-1)
    mean = sums.sum(-1) / tokens
    residuals = sums - mean[..., None] * counts
    return mean, np.sqrt(np.vecdot(residuals, residuals) * documents / (documents - 1)) / tokens
