"""Compares a model with the reference, token by token. This is the work that threads or machines share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.engine.cpu import CpuEngine
from trinet.errors import CheckError
from trinet.inference.decoder import BLOCK_LOGITS, Decoder
from trinet.inference.router import margins
from trinet.inference.tables import tables
from trinet.model.types import Network
from trinet.numeric_contract import CONTRACT
from trinet.precision.corpus import Piece
from trinet.precision.reference import Reference, Singles

TOKEN = np.dtype(
    [
        ("kl", "f8"),
        ("disagrees", "?"),
        ("wrong", "?"),
        ("surprise", "f8"),
        ("added_surprise", "f8"),
        ("added_overconfidence", "f8"),
        ("margin", "i8"),
    ]
)
_STARTING = Lock()


class Reading(NamedTuple):
    piece: Piece
    tokens: NDArray[Any]
    """A `TOKEN` for each position that was answered."""
    logits_sha256: str


@dataclass(eq=False)
class Comparer:
    """Holds all that a worker needs. An integer network goes through the same forward pass as `trinet score`."""

    candidate: Network | Reference
    reference_head: Singles
    arithmetic: tuple[str, str]
    _decoder: Decoder | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_decoder": None}

    def compare(self, task: tuple[Piece, Singles]) -> Reading:
        """`task` is a piece, and the reference's states on it."""
        (piece, expected), candidate, digest = task, self.candidate, hashlib.sha256()
        inputs, targets = piece.tokens[:-1], np.array(piece.tokens[1:])
        if isinstance(candidate, Network):
            decoder = self._fresh_decoder(candidate)
            hidden = decoder.advance(inputs)
        else:
            states = candidate.states(inputs)
        tokens, size = np.zeros(len(inputs), TOKEN), max(BLOCK_LOGITS // len(self.reference_head), 1)
        for block in (slice(start, start + size) for start in range(0, len(inputs), size)):
            if isinstance(candidate, Network):
                integers = decoder.logits(hidden[block])
                digest.update(integers.data)
                tokens["margin"][block] = margins(integers)
                logits = integers.astype(np.float32) / np.float32(1 << CONTRACT.logit_fraction_bits)
            else:
                logits = states[block] @ candidate.head.T
            _fill(tokens[block], expected[block] @ self.reference_head.T, logits, targets[block])
        return Reading(piece, tokens, digest.hexdigest())

    def _fresh_decoder(self, network: Network) -> Decoder:
        with _STARTING:
            if self.arithmetic != arithmetic():
                raise CheckError("a worker has another numeric contract: install the same trinet on every machine")
            self._decoder = self._decoder or Decoder(network, CpuEngine())
        return self._decoder.fresh()


def arithmetic() -> tuple[str, str]:
    return CONTRACT.sha256, tables().sha256


def logits_sha256(readings: Sequence[Reading]) -> str:
    return hashlib.sha256("".join(reading.logits_sha256 for reading in readings).encode()).hexdigest()


def _fill(tokens: NDArray[Any], expected: Singles, found: Singles, targets: NDArray[np.int64]) -> None:
    rows = np.arange(len(targets))
    expected_best, found_best = expected.argmax(-1), found.argmax(-1)
    expected_shares, found_shares = _normalise(expected), _normalise(found)
    tokens["disagrees"], tokens["wrong"] = found_best != expected_best, found_best != targets
    tokens["surprise"] = -found[rows, targets]
    tokens["added_surprise"] = expected[rows, targets] - found[rows, targets]
    tokens["added_overconfidence"] = (found_shares[rows, found_best] - (found_best == targets)) - (
        expected_shares[rows, expected_best] - (expected_best == targets)
    )
    expected -= found
    tokens["kl"] = np.maximum(np.vecdot(expected_shares, expected), 0)
    if not np.isfinite(tokens["kl"]).all():
        raise CheckError("a model's logits are not finite numbers, so it cannot be judged")


def _normalise(logits: Singles) -> Singles:
    """Turns logits into log probabilities in place, and gives the probabilities."""
    logits -= logits.max(-1, keepdims=True)
    shares = np.exp(np.maximum(logits, -60))
    totals = shares.sum(-1, keepdims=True)
    logits -= np.log(totals)
    shares /= totals
    return np.asarray(shares)
