"""The one model type."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trinet.matrix import Matrix

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    kv_heads: int
    width: int
    feed_forward: int
    head_size: int
    vocabulary: int

    def matrices(self) -> dict[str, tuple[int, int]]:
        """Rows and columns of each matrix of a layer."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "wq": (queries, self.width),
            "wk": (keys, self.width),
            "wv": (keys, self.width),
            "wo": (self.width, queries),
            "gate": (self.feed_forward, self.width),
            "up": (self.feed_forward, self.width),
            "down": (self.width, self.feed_forward),
        }


@dataclass(frozen=True)
class Layer:
    attention_norm: Floats
    feed_forward_norm: Floats
    matrices: dict[str, Matrix]
    gains: dict[str, float]


@dataclass(frozen=True)
class Model:
    name: str
    sha256: str
    shape: Shape
    embedding: Floats
    layers: list[Layer]
    final_norm: Floats

    @property
    def matrices(self) -> list[Matrix]:
        """Every block matrix, in the order of a forward pass."""
        return [matrix for layer in self.layers for matrix in layer.matrices.values()]
