"""The Hadamard rotation that spreads outliers over a block of channels."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Number = TypeVar("Number", bound=np.number[Any])


def hadamard(values: NDArray[Number], block: int) -> NDArray[Number]:
    """Each run of `block` along the last axis, times Sylvester's matrix of ±1. Applied twice, it multiplies by `block`.

    The additions come in a fixed order, so floats too give the same bits everywhere.
    """
    # With the blocks side by side, every butterfly works on long contiguous rows.
    current = values.reshape(-1, block).T.copy()
    spare = np.empty_like(current)
    for stage in range(block.bit_length() - 1):
        pairs, results = current.reshape(1 << stage, 2, -1), spare.reshape(1 << stage, 2, -1)
        np.add(pairs[:, 0], pairs[:, 1], out=results[:, 0])
        np.subtract(pairs[:, 0], pairs[:, 1], out=results[:, 1])
        current, spare = spare, current
    return current.T.reshape(values.shape)
