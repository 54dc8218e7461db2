"""bitnet.cpp's I2_S type. Three layouts share its number, and a file does not say which it has."""

import math
from collections.abc import Iterable
from typing import get_args

import numpy as np

from trinet.core.trits import Trits
from trinet.model.formats.gguf_container import Tensor
from trinet.model.formats.options import Layout
from trinet.model.formats.stored import unpack_codes

SURE_ERRORS, SURE_RATIO = 6, 2
"""The true layout's correlation is this many standard errors, and this many times that of any other."""


def unpack_i2_s(name: str, tensor: Tensor, layout: Layout) -> Trits:
    """The four weights of a byte lie 32 apart, 16 apart, or in one column of four rows."""
    apart = {"x86": 32, "arm": 16, "rows": tensor.shape[1]}[layout]
    return unpack_codes(name, tensor.data[:-4].reshape(-1, apart), (6, 4, 2, 0), axis=1).reshape(tensor.shape)


def find_layout(feed_forwards: Iterable[tuple[Tensor, Tensor]]) -> Layout | None:
    """From each layer's `up` and `down`.

    Training gives some neurons more weights that are not zero, in their row of the one and their column of the other.
    A wrong layout pairs a row with another neuron's column.
    """
    sums: dict[Layout, float] = dict.fromkeys(get_args(Layout), 0.0)
    for layers, (up, down) in enumerate(feed_forwards, 1):
        for layout in sums:
            if layout != "rows" or not (up.shape[0] % 4 or down.shape[0] % 4):
                rows = np.count_nonzero(unpack_i2_s("ffn_up", up, layout), axis=1)
                columns = np.count_nonzero(unpack_i2_s("ffn_down", down, layout), axis=0)
                sums[layout] += _correlation(rows.tolist(), columns.tolist()) * math.sqrt(len(rows))
        best, second, _ = sorted(sums, key=lambda layout: -abs(sums[layout]))
        if abs(sums[best]) >= max(SURE_ERRORS * math.sqrt(layers), SURE_RATIO * abs(sums[second])):
            return best
    return None


def _correlation(first: list[int], second: list[int]) -> float:
    """Of ranks, so that one dead neuron is no evidence. The sums are integers, so every machine decides alike."""

    def spread(left: list[int], right: list[int]) -> int:
        return len(left) * sum(a * b for a, b in zip(left, right, strict=True)) - sum(left) * sum(right)

    first, second = (np.searchsorted(np.sort(counts), counts).tolist() for counts in (first, second))
    return spread(first, second) / (math.sqrt(spread(first, first) * spread(second, second)) or 1)
