"""Nonces that never repeat in a run and cannot be guessed from another."""

import os

import numpy as np
from numpy.typing import NDArray

from trinet.errors import InputError

ROUNDS = 4


class Nonces:
    """A counter under a secret permutation of 32 bits: a Feistel network with random tables as round functions.

    It needs no record of what it has issued, so memory does not grow with a run.
    """

    def __init__(self) -> None:
        self._tables = np.frombuffer(os.urandom(ROUNDS * 2 << 16), np.uint16).reshape(ROUNDS, -1)
        self._issued = 0

    def take(self, count: int) -> NDArray[np.uint32]:
        if self._issued + count > 1 << 32:
            raise InputError("version 1 has only 2^32 nonces, and this connection has used them all")
        counter = np.arange(self._issued, self._issued + count, dtype=np.uint32)
        self._issued += count
        left, right = (counter >> 16).astype(np.uint16), counter.astype(np.uint16)
        for table in self._tables:
            left, right = right, left ^ table.take(right)
        return np.asarray(left.astype(np.uint32) << 16 | right, np.uint32)
