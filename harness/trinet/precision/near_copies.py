"""Finds documents that are nearly the same, which would otherwise pass for independent samples."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

RUN_TOKENS = 8
SKETCH_RUNS = 64
SHARED = 0.8
MULTIPLIERS = np.full(RUN_TOKENS, 0x9E3779B97F4A7C15, np.uint64).cumprod()


class Originals:
    """Knows a document by the runs of its tokens that have the least hashes, a sample that a copy shares."""

    def __init__(self) -> None:
        self._sketches: dict[str, set[int]] = {}
        self._first_holders: dict[int, str] = {}

    def of(self, key: str, tokens: Sequence[int]) -> str:
        """The key of an earlier document that this one nearly copies, or else its own."""
        if key in self._sketches or len(tokens) < RUN_TOKENS:
            return key
        hashes = sliding_window_view(np.array(tokens, np.uint64), RUN_TOKENS) @ MULTIPLIERS
        sketch = set(np.unique(hashes)[:SKETCH_RUNS].tolist())
        for other in sorted({self._first_holders[run] for run in sketch if run in self._first_holders}):
            if len(sketch & self._sketches[other]) >= SHARED * max(len(sketch), len(self._sketches[other])):
                return other
        self._sketches[key] = sketch
        for run in sketch:
            self._first_holders.setdefault(run, key)
        return key
