"""Products of one packed matrix, from Python."""

import numpy as np
from numpy.typing import NDArray

from trinet.core.jit import address
from trinet.core.packing import TILE_COLUMNS, TILE_ROWS, Packed, padded
from trinet.core.trits import Int64s, Integers
from trinet.kernels.crew import run
from trinet.kernels.tables import JOB, MATRIX, STEP, Phase


def multiply(weights: Packed, vectors: Integers) -> Int64s:
    """`vectors @ weights.T`, for vectors within ±2,047."""
    rows, columns = weights.shape
    codes = np.zeros((len(vectors), padded(columns, TILE_COLUMNS)), np.int16)
    codes[:, :columns], sums = vectors, np.empty((len(vectors), padded(rows, TILE_ROWS)), np.int64)
    matrix = _one(MATRIX, tiles=address(weights.words), bits=weights.bits, rows=rows)
    step = _one(STEP, columns=columns, matrices=address(matrix), count=1)
    sizes = {"count": len(codes), "widest": codes.shape[1], "sums_width": sums.shape[1]}
    job = _one(JOB, steps=address(step), codes=address(codes), sums=address(sums), **sizes)
    run(address(job), Phase.MULTIPLY.value, Phase.FINISH.value, rows * codes.size)
    return sums[:, :rows]


def _one(kind: np.dtype[np.void], **fields: int) -> NDArray[np.void]:
    return np.array([tuple(fields.get(name, 0) for name in kind.names or ())], kind)
