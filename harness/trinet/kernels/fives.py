"""Packed weights as a node's memory holds them, five trits a byte."""

import numpy as np

from trinet.core.jit import address, entry, view
from trinet.core.packing import FIELDS, TILE_COLUMNS, TILE_ROWS, Packed
from trinet.core.trits import Bytes, largest


def to_fives(weights: Packed, rows: range, planes: int, row_bytes: int) -> Bytes:
    """Rows by planes by bytes, with the most significant plane first."""
    fives = np.empty((len(rows), planes, row_bytes), np.uint8)
    _to_fives(address(weights.words), weights.bits, weights.words.shape[1], rows.start, largest(planes), fives)
    return fives


@entry("void(int64, int64, int64, int64, int64, uint8[:, :, ::1])")
def _to_fives(tiles: int, bits: int, groups: int, first_row: int, offset: int, fives: Bytes) -> None:
    # The offset is 11...1 in base 3, which turns balanced digits into ordinary ones.
    rest = np.empty(max(groups * TILE_COLUMNS, 5 * fives.shape[2]), np.uint16)
    digits = np.empty(len(rest), np.uint8)
    for index in range(len(fives)):
        block, row = divmod(first_row + index, TILE_ROWS)
        rest[groups * TILE_COLUMNS :] = offset
        for group in range(groups):
            words = view(tiles + 2 * ((block * groups + group) * bits * TILE_COLUMNS + 2 * row), 1, np.uint16)
            into = rest[group * TILE_COLUMNS :]
            if bits == 2:
                for half in range(2):
                    even, odd = np.int16(words[half * TILE_COLUMNS]), np.int16(words[half * TILE_COLUMNS + 1])
                    for field in range(FIELDS // 2):
                        into[16 * half + 2 * field] = (np.int16(even << 14 - 2 * field) >> 14) + offset
                        into[16 * half + 2 * field + 1] = (np.int16(odd << 14 - 2 * field) >> 14) + offset
                continue
            for column in range(TILE_COLUMNS):
                word, start = divmod(column // 2 * bits, 16)
                low, high = word * TILE_COLUMNS + column % 2, min(word + 1, bits - 1) * TILE_COLUMNS + column % 2
                into[column] = (np.int32((words[low] | words[high] << 16) << 32 - bits - start) >> 32 - bits) + offset
        for plane in range(fives.shape[1] - 1, -1, -1):
            for column in range(len(rest)):
                higher = np.uint16(rest[column] // np.uint16(3))
                digit = np.uint8(rest[column] - np.uint16(3) * higher)
                rest[column], digits[column] = higher, digit - 1 if digit else 2
            packed = fives[index, plane]
            for at in range(len(packed)):
                low = digits[5 * at] + 3 * digits[5 * at + 1] + 9 * digits[5 * at + 2]
                packed[at] = low + 27 * digits[5 * at + 3] + 81 * digits[5 * at + 4]
