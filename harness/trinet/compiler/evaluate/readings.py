"""Compares a model with the reference, token by token. This is the work that threads or machines share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.reference.float_pass import Reference, Singles
from trinet.core.errors import CheckError
from trinet.core.numeric_contract import CONTRACT
from trinet.engine.cpu import CpuEngine
from trinet.inference.cache import Cache
from trinet.inference.decoder import BLOCK_LOGITS, Decoder
from trinet.inference.router import margins
from trinet.inference.tables import tables
from trinet.model.network import Network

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
    """A `TOKEN` for each position that was answered. Those that are not judged have only their margins."""
    logits_sha256: str

    @property
    def judged(self) -> NDArray[Any]:
        return self.tokens[self.piece.first :]


Task = Sequence[tuple[Piece, Singles]]
"""Pieces that share a pass, each with the reference's states at its judged positions."""


@dataclass(eq=False)
class Comparer:
    """Holds all that a worker needs. An integer network goes through the same forward pass as `trinet score`."""

    candidate: Network | Reference
    reference_head: Singles
    temperature: float
    arithmetic: tuple[str, str]
    _decoder: Decoder | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_decoder": None}

    def compare(self, task: Task) -> list[Reading]:
        inputs, candidate = [piece.tokens[:-1] for piece, _ in task], self.candidate
        states: list[NDArray[Any]]
        if isinstance(candidate, Network):
            states = self._started(candidate).advance_together([(Cache(candidate.shape), tokens) for tokens in inputs])
        else:
            states = candidate.states_of(inputs)
        return [self._read(piece, expected, states[at]) for at, (piece, expected) in enumerate(task)]

    def _read(self, piece: Piece, expected: Singles, states: NDArray[Any]) -> Reading:
        candidate, digest, targets = self.candidate, hashlib.sha256(), np.array(piece.tokens[1:])
        tokens, size = np.zeros(len(states), TOKEN), max(BLOCK_LOGITS // len(self.reference_head), 1)
        for start, stop in pairwise(
            [*range(0, piece.first, size), *range(piece.first, len(states), size), len(states)]
        ):
            if isinstance(candidate, Network):
                logits: NDArray[Any] = self._started(candidate).logits(states[start:stop])
                digest.update(logits.data)
                tokens["margin"][start:stop] = margins(logits)
                unit = 2.0**-CONTRACT.logit_fraction_bits
            else:
                logits, unit = states[start:stop] @ candidate.head.T, 1
            if start >= piece.first:
                due = expected[start - piece.first : stop - piece.first] @ self.reference_head.T
                found = np.multiply(logits, unit, dtype=np.float32)
                _fill(tokens[start:stop], due, found, targets[start:stop], self.temperature)
        return Reading(piece, tokens, digest.hexdigest())

    def _started(self, network: Network) -> Decoder:
        with _STARTING:
            if self.arithmetic != arithmetic():
                raise CheckError("a worker has another numeric contract: install the same trinet on every machine")
            self._decoder = self._decoder or Decoder(network, CpuEngine())
        return self._decoder


def arithmetic() -> tuple[str, str]:
    return CONTRACT.sha256, tables().sha256


def logits_sha256(readings: Sequence[Reading]) -> str:
    return hashlib.sha256("".join(reading.logits_sha256 for reading in readings).encode()).hexdigest()


def _fill(
    tokens: NDArray[Any], expected: Singles, found: Singles, targets: NDArray[np.int64], temperature: float
) -> None:
    rows = np.arange(len(targets))
    expected_best, found_best = expected.argmax(-1), found.argmax(-1)
    expected_shares, found_shares = _normalise(expected), _normalise(found)
    tokens["disagrees"], tokens["wrong"] = found_best != expected_best, found_best != targets
    tokens["surprise"] = -found[rows, targets]
    tokens["added_surprise"] = expected[rows, targets] - found[rows, targets]
    tokens["added_overconfidence"] = (found_shares[rows, found_best] - (found_best == targets)) - (
        expected_shares[rows, expected_best] - (expected_best == targets)
    )
    if temperature not in (0, 1):
        # What a sampler draws from. A greedy one has no distribution of its own, so the logits stay as they are.
        expected, found = expected / np.float32(temperature), found / np.float32(temperature)
        expected_shares, _ = _normalise(expected), _normalise(found)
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
