"""A product, and the receipts that came with it, in the form that a log keeps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.matrix import Matrix


class Operands(NamedTuple):
    """What one node was asked to multiply: these matrices, or parts of them, by these vectors of the task's."""

    node_id: int
    matrices: Sequence[Matrix]
    vectors: range


class ChunkReceipts(NamedTuple):
    """Consecutive receipts of version 1."""

    operands: Operands
    op: int
    first_job: int
    nonces: bytes
    tags: bytes
    jobs: int | None = None
    """Where chunks of zeros are skipped, how many jobs these stand for, sent or not."""


class BlockReceipts(NamedTuple):
    """Consecutive receipts of version 2, for one vector."""

    operands: Operands
    vector: int
    first_row: int
    rows: int
    block_rows: int
    epoch: int
    first_nonce: int
    address: int
    stamps: bytes
    """As they were before the vector was sent."""
    tags: bytes
    write_words: int
    """The words in each of the vector's requests."""


class PassReceipts(NamedTuple):
    """Consecutive receipts of version 3, for the vectors of one pass. Rows are counted with their planes joined."""

    operands: Operands
    vector: int
    vectors: int
    first_row: int
    blocks: list[int]
    """The rows of each."""
    bits: int
    burst_words: int
    write_words: int
    epoch: int
    first_nonce: int
    address: int
    stamps: bytes
    tags: bytes


Receipts = ChunkReceipts | BlockReceipts | PassReceipts


class Product(NamedTuple):
    results: list[NDArray[np.int64]]
    """For each matrix, vectors by rows."""
    receipts: Sequence[Receipts] = ()
    """Only for a task that keeps them."""
