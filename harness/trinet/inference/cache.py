"""The key-value cache: all that a sequence carries from one call of the forward pass to the next."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.inference.fixed_point import Int64s
from trinet.model.network import Shape


class LayerCache:
    """Head by position. The key heads come first, then the value heads."""

    def __init__(self, shape: Shape) -> None:
        self.codes = np.empty((2 * shape.kv_heads, 0, shape.head_size), np.int16)
        self.steps = np.empty((2 * shape.kv_heads, 0), np.int64)

    def write(self, start: int, codes: NDArray[np.int16], steps: Int64s) -> None:
        """`codes` and `steps` are position by head."""
        stop = start + len(codes)
        self.codes, self.steps = _with_room(self.codes, stop), _with_room(self.steps, stop)
        self.codes[:, start:stop] = codes.swapaxes(0, 1)
        self.steps[:, start:stop] = steps.T


class Cache:
    def __init__(self, shape: Shape) -> None:
        self.layers = [LayerCache(shape) for _ in range(shape.layers)]
        self.length = 0
        """Moves only when a pass is complete, so the next pass overwrites whatever a failed one left."""


def _with_room(table: NDArray[Any], positions: int) -> NDArray[Any]:
    if positions <= (room := table.shape[1]):
        return table
    larger = np.empty_like(table, shape=(len(table), max(positions, 2 * room), *table.shape[2:]))
    larger[:, :room] = table
    return larger
