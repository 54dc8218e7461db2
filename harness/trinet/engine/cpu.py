"""The host's own CPU as an engine."""

from collections.abc import Sequence

from trinet.core.matrix import Matrix, operands
from trinet.core.trits import Int64s, Integers
from trinet.engine.base import Engine
from trinet.engine.matmul import Matmul, WeightMultiplier


class CpuEngine(Engine):
    """Exact products with no node, and so with no receipts: by the packed kernel, or else by a `matmul` routine."""

    def __init__(self, matmul: Matmul | None = None) -> None:
        self.answerer = f"this CPU's {matmul.name if matmul else 'packed'} matmul (no node or board took part)"
        self._multiplier = matmul and WeightMultiplier(matmul)
        if matmul:
            matmul.check()

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[Int64s]:
        stack, vectors = operands(matrices, vectors)
        if self._multiplier:
            return [self._multiplier.multiply(vectors, matrix) for matrix in stack]
        from trinet.kernels.packed import multiply

        return [multiply(matrix.packed, vectors) for matrix in stack]

    def lend_pass(self, stacks: Sequence[Sequence[Matrix]]) -> bool:
        # A subclass that has its own `multiply` must see every product.
        return self._multiplier is None and type(self).multiply is _OWN_MULTIPLY and "multiply" not in vars(self)


_OWN_MULTIPLY = CpuEngine.multiply
