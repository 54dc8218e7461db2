"""Weights in as few bits as hold them, in the order that the CPU's kernel reads them.

A tile is 16 rows by 32 columns. Each row has two 16-bit lanes, one for its even columns and one for its odd ones, and a
lane's 16 weights are packed end to end, in two's complement, into `bits` words.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.core.hashing import array_sha256
from trinet.core.trits import Integers

TILE_ROWS, TILE_COLUMNS, FIELDS = 16, 32, 16
WIDTHS = (2, 8, 12, 16)
BLOCK_WEIGHTS = 1 << 19


def padded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@dataclass(frozen=True, eq=False)
class Packed:
    words: NDArray[np.uint16]
    """Block of rows, group of columns, word, row, lane."""
    shape: tuple[int, int]
    heaviest_row: int
    """The one whose magnitudes have the largest sum."""
    sha256: str | None = None
    """Of the weights as they were given, where that was asked for."""

    @property
    def bits(self) -> int:
        return int(self.words.shape[2])

    def __getitem__(self, rows: slice | Integers) -> NDArray[Any]:
        """These rows, unpacked."""
        chosen = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        weights = np.empty((len(chosen), self.shape[1]), np.int8 if self.bits <= 8 else np.int16)
        word, offset = np.divmod(np.arange(FIELDS, dtype=np.uint16).repeat(2) * self.bits, 16)
        lane, step = 2 * word + np.arange(TILE_COLUMNS) % 2, max(BLOCK_WEIGHTS // self.shape[1], 1)
        for start in range(0, len(chosen), step):
            block, row = np.divmod(chosen[start : start + step], TILE_ROWS)
            words = self.words.view(np.uint32)[block, :, :, row].view(np.uint16).reshape(-1, 2 * self.bits)
            fields = words.take(lane, 1) >> offset
            if 16 % self.bits:
                fields |= words.take(lane + 2, 1, mode="clip") << 1 << 15 - offset
            signed = (fields << 16 - self.bits).view(np.int16) >> 16 - self.bits
            weights[start : start + step] = signed.reshape(len(block), -1)[:, : self.shape[1]]
        return weights


def pack(weights: Integers, hashed: bool = False) -> Packed:
    rows, columns = weights.shape
    peak = max(int(weights.max()), -int(weights.min()))
    assert peak <= 2048, "the kernel's totals would overflow"
    bits, groups = next(bits for bits in WIDTHS if peak < 1 << bits - 1), -(-columns // TILE_COLUMNS)
    words = _aligned_zeros(-(-rows // TILE_ROWS), groups, bits, TILE_ROWS, 2)
    step, sums = padded(max(BLOCK_WEIGHTS // columns, 1), TILE_ROWS), []
    for start in range(0, rows, step):
        part = weights[start : start + step]
        block = np.zeros((padded(len(part), TILE_ROWS), groups * TILE_COLUMNS), np.int16)
        block[: len(part), :columns] = part
        sums.append(np.abs(block).sum(axis=1, dtype=np.int32))
        pairs = (block.view(np.uint16) & (1 << bits) - 1).view(np.uint32).reshape(-1, TILE_ROWS, groups, FIELDS)
        fields = pairs.transpose(3, 0, 2, 1).copy()[..., None].view(np.uint16)
        into = words[start // TILE_ROWS :][: len(pairs)]
        for field, values in enumerate(fields):
            word, offset = divmod(field * bits, 16)
            into[:, :, word] |= values << offset
            if offset + bits > 16:
                into[:, :, word + 1] |= values >> 16 - offset
    return Packed(words, (rows, columns), int(np.concatenate(sums).argmax()), array_sha256(weights) if hashed else None)


def _aligned_zeros(*shape: int) -> NDArray[np.uint16]:
    """No word of a tile then straddles two cache lines."""
    spare = np.zeros(np.prod(shape) + TILE_COLUMNS, np.uint16)
    return spare[-spare.ctypes.data % 64 // 2 :][: np.prod(shape)].reshape(shape)
