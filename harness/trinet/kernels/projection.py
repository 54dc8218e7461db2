"""Vectors times packed weights from the left: the one pass over a matrix that Freivalds' check needs."""

import numpy as np
from numpy.typing import NDArray

from trinet.core.jit import address, entry, view
from trinet.core.packing import FIELDS, TILE_COLUMNS, TILE_ROWS, Packed, padded
from trinet.core.trits import Int64s


def project(weights: Packed, first_row: int, vectors: NDArray[np.uint16]) -> Int64s:
    """`vectors @ weights[first_row:]`, over as many rows as the vectors are long."""
    (block, skipped), (count, rows) = divmod(first_row, TILE_ROWS), vectors.shape
    factors = np.zeros((count, padded(skipped + rows, TILE_ROWS), 2), np.int32)
    factors[:, skipped : skipped + rows] = vectors[..., None]
    sums = np.zeros((count, weights.words.shape[1] * TILE_COLUMNS), np.int64)
    _project(address(weights.words[block]), weights.bits, factors.reshape(count, -1, TILE_COLUMNS), sums)
    return sums[:, : weights.shape[1]]


@entry("void(int64, int64, int32[:, :, ::1], int64[:, ::1])")
def _project(tiles: int, bits: int, factors: NDArray[np.int32], sums: Int64s) -> None:
    groups, weights = sums.shape[1] // TILE_COLUMNS, np.empty((FIELDS, TILE_COLUMNS), np.int32)
    totals = np.empty((len(sums), FIELDS, TILE_COLUMNS), np.int64)
    for group in range(groups):
        totals.fill(0)
        for block in range(factors.shape[1]):
            words = view(tiles + 2 * (block * groups + group) * bits * TILE_COLUMNS, bits * TILE_COLUMNS, np.uint16)
            for field in range(FIELDS):
                word, spare = field * bits // 16, 32 - bits - field * bits % 16
                low, high = words[word * TILE_COLUMNS :], words[min(word + 1, bits - 1) * TILE_COLUMNS :]
                for lane in range(TILE_COLUMNS):
                    weights[field, lane] = np.int32((low[lane] | high[lane] << 16) << spare) >> 32 - bits
            for vector in range(len(sums)):
                for field in range(FIELDS):
                    for lane in range(TILE_COLUMNS):
                        totals[vector, field, lane] += weights[field, lane] * factors[vector, block, lane]
        for vector in range(len(sums)):
            for field in range(FIELDS):
                for lane in range(TILE_COLUMNS):
                    sums[vector, group * TILE_COLUMNS + 2 * field + lane % 2] += totals[vector, field, lane]
