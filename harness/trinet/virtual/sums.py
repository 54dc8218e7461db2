"""The software node's multiplication, straight from bytes of five trits. It shares nothing with the host's checks."""

import numpy as np
from numpy.typing import NDArray

from trinet.core.trits import Bytes, Int64s

TRITS_OF_BYTE = np.array([[(0, 1, -1)[byte // 3**place % 3] for place in range(5)] for byte in range(256)], np.float32)
WEIGHTS_BEFORE_KERNEL = 1 << 30
"""NumPy does these in about the time that Numba takes to start."""
LEAST_BATCH = 8
"""With this many vectors, unpacking the weights once for BLAS beats the kernel."""
FLOAT_COLUMNS = (1 << 24) // 364
"""Float32 holds every sum of this many exactly."""


class Multiplier:
    def __init__(self) -> None:
        self._weights_done = 0

    def sums(self, rows: Bytes, vectors: NDArray[np.int16]) -> Int64s:
        """Rows by vectors."""
        is_batch = len(vectors) >= LEAST_BATCH
        self._weights_done += 0 if is_batch else 5 * rows.size
        if (is_batch or self._weights_done < WEIGHTS_BEFORE_KERNEL) and vectors.shape[1] <= FLOAT_COLUMNS:
            trits = TRITS_OF_BYTE.take(rows, axis=0).reshape(len(rows), -1)
            return np.asarray(trits @ vectors.T.astype(np.float32), np.int64)
        from trinet.virtual.kernel import row_sums

        sums = np.empty((len(rows), len(vectors)), np.int64)
        row_sums(rows, np.ascontiguousarray(vectors.reshape(len(vectors), -1, 5).swapaxes(1, 2)), sums)
        return sums
