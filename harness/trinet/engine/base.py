"""The seam between the forward pass and whatever multiplies for it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix
from trinet.core.receipts import Product
from trinet.core.task import Task
from trinet.core.trits import Integers


class Engine(ABC):
    """Gives exact matrix products, or raises."""

    answerer: str
    """What does the arithmetic, in words for a verdict line."""
    sums_rows = True
    """Whether it adds up whole rows. Otherwise it multiplies chunks, with a receipt for each, and the host adds."""

    @abstractmethod
    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        """`vectors @ matrix.weights.T` for each matrix. `vectors` is batch by columns, within ±364.

        Matrices that share an input go in one call, so that the input crosses the link once.
        Raises `CheckError` for an answer that fails a check, and `LinkError` for a link that stays broken.
        """

    def product(self, matrices: Sequence[Matrix], vectors: Integers, task: Task) -> Product:
        """As `multiply`, but counted for this task, and with the receipts if it keeps them."""
        return Product(self.multiply(matrices, vectors))

    def lend_pass(self, stacks: Sequence[Sequence[Matrix]]) -> bool:
        """Whether the caller may do these products itself with the packed kernel, since that is all this would do."""
        return False

    def retire_failed(self, task: Task) -> bool:
        """After a `CheckError`, stop using the nodes that failed. Says whether others are left, which then go on."""
        return False

    def enrol(self, task: Task) -> None:  # noqa: B027
        """Tell a task which nodes will serve it."""
