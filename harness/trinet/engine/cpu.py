"""The host's own CPU as an engine."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix, operands
from trinet.core.trits import Integers
from trinet.engine.base import Engine
from trinet.engine.matmul import FLOAT32, Matmul, WeightMultiplier


class CpuEngine(Engine):
    """Exact products with no node, and so with no receipts."""

    parallel = True

    def __init__(self, matmul: Matmul = FLOAT32) -> None:
        matmul.check()
        self.answerer = f"this CPU's {matmul.name} matmul (no node or board took part)"
        self._multiplier = WeightMultiplier(matmul)

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        stack, vectors = operands(matrices, vectors)
        return [self._multiplier.multiply(vectors, matrix.weights, matrix) for matrix in stack]
