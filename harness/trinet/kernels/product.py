"""Packed weights times vectors. Places in memory are addresses, and strides are in bytes."""

import numpy as np

from trinet.core.jit import kernel, view
from trinet.core.packing import TILE_COLUMNS, TILE_ROWS
from trinet.kernels.tiles import AS_BYTES, BATCHES, WORD_BYTES, add_tiles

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
        own = view(sums + vector * sums_stride, TILE_ROWS, np.int64)
        start = view(vectors + vector * stride, 1, np.int32)[0] if as_bytes else 0
        for row in range(TILE_ROWS):
            own[row] = start
    first, size, done = vectors + BYTES_HEAD * as_bytes, TILE_COLUMNS if as_bytes else WORD_BYTES, 0
    # Operands are within ±2,047 and weights within ±2,048, so the products of this many tiles fit 32 bits.
    span = 1 << 16 - min(bits, 12)
    for batch in BATCHES:
        while count - done >= batch:
            for group in range(0, groups, span):
                at, operands = tiles + group * max(bits, 2) * WORD_BYTES, first + done * stride + group * size
                add_tiles(
                    bits, batch, at, min(span, groups - group), operands, stride, sums + done * sums_stride, sums_stride
                )
            done += batch
