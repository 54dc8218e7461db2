"""Packed weights times vectors."""

import numpy as np

from trinet.core.packing import TILE_COLUMNS, TILE_ROWS
from trinet.kernels.instructions import BATCHES, add_tile
from trinet.kernels.jit import kernel, view

WORD_BYTES = 2 * TILE_COLUMNS


@kernel
def multiply_block(
    tiles: int, bits: int, groups: int, vectors: int, stride: int, count: int, sums: int, sums_stride: int
) -> None:
    """One block of rows times `count` vectors of int16, into int64. These are addresses, and strides in bytes."""
    for vector in range(count):
        for_vector = view(sums + vector * sums_stride, TILE_ROWS, np.int64)
        for row in range(TILE_ROWS):
            for_vector[row] = 0
    for batch in BATCHES:
        while count >= batch:
            for group in range(groups):
                tile, operands = tiles + group * bits * WORD_BYTES, vectors + group * WORD_BYTES
                add_tile(bits, batch, tile, operands, stride, sums, sums_stride)
            count, vectors, sums = count - batch, vectors + batch * stride, sums + batch * sums_stride
