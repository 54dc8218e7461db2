"""The software node's inner loop, for large models."""

import numpy as np
from numpy.typing import NDArray

from trinet.core.jit import entry, kernel
from trinet.core.trits import Bytes, Int64s


@kernel
def _trit(byte: np.uint16, power: int) -> np.int16:
    """Digits 0, 1 and 2 mean 0, 1 and -1. The casts keep the arithmetic in the 16-bit lanes that a CPU has most of."""
    above = np.uint16(np.uint16(byte + np.uint16(power)) // np.uint16(3 * power))
    return np.int16(np.uint16(byte // np.uint16(power)) - np.uint16(3) * above)


@entry("void(uint8[:, ::1], int16[:, :, ::1], int64[:, ::1])")
def row_sums(rows: Bytes, vectors: NDArray[np.int16], sums: Int64s) -> None:
    """Each vector comes as five: the activations that meet each place of a byte."""
    for row in range(len(rows)):
        for vector in range(len(vectors)):
            packed, x, total = rows[row], vectors[vector], np.int32(0)
            for at in range(len(packed)):
                byte = np.uint16(packed[at])
                low = _trit(byte, 1) * x[0, at] + _trit(byte, 3) * x[1, at] + _trit(byte, 9) * x[2, at]
                total = np.int32(total + np.int16(low + _trit(byte, 27) * x[3, at] + _trit(byte, 81) * x[4, at]))
            sums[row, vector] = total
