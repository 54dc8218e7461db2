"""The key-value cache: all that a sequence carries from one call of the forward pass to the next."""

import numpy as np

from trinet.core.packing import TILE_COLUMNS, TILE_ROWS, padded
from trinet.model.network import Shape


class Cache:
    """By layer and head, the keys and then the values, in the tiles that `kernels/attention.py` reads."""

    def __init__(self, shape: Shape) -> None:
        self.shape, heads = shape, shape.layers * shape.kv_heads
        self.codes = np.zeros((heads, 2, padded(shape.head_size, TILE_COLUMNS) // TILE_ROWS, 0), np.int16)
        self.steps = np.zeros((heads, 2, 0), np.int64)
        self.length = 0
        """Moves on only when a pass is complete. Setting it back forgets the later positions."""

    @property
    def room(self) -> int:
        return int(self.steps.shape[2])

    def make_room(self, positions: int) -> None:
        if positions > self.room:
            self._resize(padded(max(positions, self.room * 3 // 2), TILE_COLUMNS))

    def _resize(self, room: int) -> None:
        heads, _, blocks, _ = self.codes.shape
        codes, steps = np.zeros((heads, 2, blocks, room * TILE_ROWS), np.int16), np.zeros((heads, 2, room), np.int64)
        kept = padded(self.length, TILE_COLUMNS)
        size, used = room * TILE_ROWS * blocks, kept * TILE_ROWS * blocks
        codes.reshape(heads, 2, size)[:, 0, :used] = self.codes.reshape(heads, 2, self.room * TILE_ROWS * blocks)[
            :, 0, :used
        ]
        codes[:, 1, :, : kept * TILE_ROWS] = self.codes[:, 1, :, : kept * TILE_ROWS]
        steps[..., :kept] = self.steps[..., :kept]
        self.codes, self.steps = codes, steps
