"""Packed weights times vectors. Places in memory are addresses, and strides are in bytes."""

import numpy as np

from trinet.core.jit import kernel, view
from trinet.core.packing import TILE_COLUMNS, TILE_ROWS
from trinet.kernels.instructions import AS_BYTES, BATCHES, add_tile

WORD_BYTES = 2 * TILE_COLUMNS
BYTES_HEAD = 64


@kernel
def to_bytes(codes_at: int, size: int, into: int) -> None:
    """Codes within ±127, in the order that a ternary tile's bytes have their columns, after the sums' first value."""
    codes, narrow, total = view(codes_at, size, np.int16), view(into + BYTES_HEAD, size, np.int8), 0
    for column in range(size, -(-size // TILE_COLUMNS) * TILE_COLUMNS):
        codes[column] = 0
    for start in range(0, -(-size // TILE_COLUMNS) * TILE_COLUMNS, 16):
        for column in range(8):
            narrow[start + 2 * column], narrow[start + 2 * column + 1] = (
                codes[start + column],
                codes[start + column + 8],
            )
    for column in range(size):
        total += codes[column]
    view(into, 1, np.int32)[0] = -2 * total


@kernel
def multiply_block(
    tiles: int, bits: int, groups: int, vectors: int, stride: int, count: int, sums: int, sums_stride: int
) -> None:
    """One block of rows times `count` vectors, into int64. They are int16, or with `AS_BYTES`, from `to_bytes`."""
    as_bytes = bits == AS_BYTES
    for vector in range(count):
        halves = view(sums + vector * sums_stride, 2 * TILE_ROWS, np.int32)
        start = view(vectors + vector * stride, 1, np.int32)[0] if as_bytes else 0
        for half in range(2 * TILE_ROWS):
            halves[half] = start
    first, size, done = vectors + BYTES_HEAD * as_bytes, TILE_COLUMNS if as_bytes else WORD_BYTES, 0
    for batch in BATCHES:
        while count - done >= batch:
            for group in range(groups):
                tile, operands = tiles + group * max(bits, 2) * WORD_BYTES, first + done * stride + group * size
                add_tile(bits, batch, tile, operands, stride, sums + done * sums_stride, sums_stride)
            done += batch
    for at in range(sums, sums + count * sums_stride * as_bytes, sums_stride):
        for row in range(TILE_ROWS - 1, -1, -1):
            view(at, TILE_ROWS, np.int64)[row] = view(at, TILE_ROWS, np.int32)[row]
