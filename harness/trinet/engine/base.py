"""The seam between work and whatever does it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix
from trinet.core.task import Tally
from trinet.core.trits import Integers


class Engine(ABC):
    """Gives exact matrix products, or raises."""

    answerer: str
    """What does the arithmetic, in words for a verdict line."""
    tally: Tally
    parallel = False
    """Whether calls from several threads overlap. Otherwise they take turns."""
    sums_rows = True
    """Whether it adds up whole rows, which could overflow. Otherwise the host does."""

    @abstractmethod
    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        """`vectors @ matrix.weights.T` for each matrix. `vectors` is batch by columns, within ±364.

        Matrices that share an input go in one call, so that the input crosses the link once.
        Raises `CheckError` for an answer that fails a check, and `LinkError` for a link that stays broken.
        """
