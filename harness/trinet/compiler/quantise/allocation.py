"""Shares planes among matrices, and counts what an allocation costs a node."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from trinet.compiler.quantise.rounding import Roundable
from trinet.compiler.reference.symmetry import READERS
from trinet.core.matrix import Matrix, immutable
from trinet.core.numeric_contract import CONTRACT
from trinet.engine.fleet import shard
from trinet.engine.pages import row_words
from trinet.model.network import Shape
from trinet.wire.v2 import WORD_BYTES

Planes = Sequence[int]
"""For each block matrix, in the order of a forward pass."""


class PlaneOrder:
    """Every plane past each matrix's first, in order of KL saved for each weight.

    An allocation adds the first few. Savings shrink with each plane, so no other of its size has a lower predicted KL.
    """

    def __init__(self, matrices: Sequence[Roundable]) -> None:
        steps = [
            (matrix.predicted_kl(planes) - matrix.predicted_kl(planes + 1), index)
            for index, matrix in enumerate(matrices)
            for planes in range(1, CONTRACT.plane_limit)
        ]
        steps.sort(key=lambda step: -step[0] / matrices[step[1]].weights.size)
        self._matrices, self._order = len(matrices), np.array([index for _, index in steps])
        floor = sum(matrix.predicted_kl(CONTRACT.plane_limit) for matrix in matrices)
        self.predicted_kl = list(accumulate((saving for saving, _ in reversed(steps)), initial=floor))[::-1]
        self.top = len(steps)

    def planes(self, added: int) -> list[int]:
        return [1 + int(count) for count in np.bincount(self._order[:added], minlength=self._matrices)]

    def fewest_for(self, kl: float) -> int:
        """The fewest added planes that are predicted to reach `kl`, or else all."""
        return bisect_left(range(self.top), True, key=lambda added: self.predicted_kl[added] <= kl)

    def most(self, fits: Callable[[list[int]], bool]) -> int:
        """The most added planes that fit, or else none."""
        return bisect_left(range(1, self.top + 1), True, key=lambda added: not fits(self.planes(added)))


def mean_planes(shape: Shape, planes: Planes) -> float:
    sizes = [rows * columns for rows, columns in shape.matrices().values()] * shape.layers
    return float(np.dot(planes, sizes) / sum(sizes))


def fullest_node(shape: Shape, resident: Sequence[Planes], nodes: int) -> float:
    """The KiB that the fullest of `nodes` needs to keep these levels, as a fleet divides them."""
    words, sizes = [0] * nodes, shape.matrices()
    for planes in resident:
        counts = iter(planes)
        for layer in range(shape.layers):
            for kinds in READERS.values():
                stack = [
                    Matrix(layer, kind, np.broadcast_to(immutable(0), sizes[kind]), next(counts)) for kind in kinds
                ]
                for node, parts in shard(stack, range(nodes)):
                    words[node] += sum(part.rows * part.planes * row_words((part,)) for _, part in parts)
    return max(words) * WORD_BYTES / 1024
