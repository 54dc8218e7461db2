"""Takes a batch of tokens through a program, with the CPU's own products or an engine's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.jit import address
from trinet.core.numeric_contract import CONTRACT
from trinet.core.packing import TILE_ROWS, padded
from trinet.core.trits import Int64s, Integers
from trinet.engine.base import Engine
from trinet.inference.cache import Cache
from trinet.inference.program import Program, program_of
from trinet.kernels.crew import rescale_all, run
from trinet.kernels.product import BYTES_HEAD
from trinet.kernels.tables import PHASES, TOKEN, Phase
from trinet.model.network import Network

CPU_BATCH = 128
UNINTERRUPTED_WEIGHTS = 1 << 34
"""A kernel cannot take Ctrl-C, so it is given about a tenth of a second's work at once."""


def through_layers(network: Network, engine: Engine, tokens: Integers, places: Sequence[tuple[Cache, int]]) -> Int64s:
    """The hidden state after each token. `places` has its cache, which must have room, and its position."""
    program, embedding = program_of(network), network.embedding
    hidden: Int64s = embedding.codes[tokens] * embedding.scales.multipliers[tokens, None]
    _require_bits(rescale_all(hidden.reshape(-1), embedding.scales.exponent + CONTRACT.fraction_bits))
    homes = {cache: (address(cache.codes), address(cache.steps), cache.room) for cache in dict(places)}
    table = np.array([(position, *homes[cache], 0, 0, 0) for cache, position in places], TOKEN)
    if engine.lend_pass(program.stacks):
        for start in range(0, len(table), CPU_BATCH):
            rows = slice(start, start + CPU_BATCH)
            Batch(program.packed, hidden[rows], table[rows], program.sums_width).on_this_cpu()
    else:
        Batch(program, hidden, table, program.sums_width).through(engine)
    return hidden


def through_head(network: Network, hidden: Int64s) -> NDArray[np.int32]:
    program, shape = program_of(network), network.shape
    head = Batch(program, hidden, np.zeros(len(hidden), TOKEN), padded(shape.vocabulary, TILE_ROWS))
    head.run(first := PHASES * len(program.calls), first + PHASES, shape.vocabulary * shape.width)
    logits = head.sums[:, : shape.vocabulary]
    _require_bits(max(int(logits.max(initial=0)), -int(logits.min(initial=0))).bit_length(), 31, "a logit")
    return logits.astype("<i4")


class Batch:
    """The memory that some tokens need on their way through a program. `hidden` is changed in place."""

    def __init__(self, program: Program, hidden: Int64s, tokens: NDArray[np.void], sums_width: int) -> None:
        count, self._program, self._job = len(tokens), program, program.job.copy()
        self._codes, self.sums = np.empty((count, program.widest), np.int16), np.empty((count, sums_width), np.int64)
        self._arrays: dict[str, NDArray[Any]] = {"hidden": hidden, "tokens": tokens, "codes": self._codes}
        self._arrays |= {"mixed": np.empty((count, program.widest), np.int64), "sums": self.sums}
        fields = self._job[0]
        for name, array in self._arrays.items():
            fields[name] = address(array)
        fields["count"], fields["sums_width"], self._fields, self._at = count, sums_width, fields, address(self._job)

    def run(self, first: int, stop: int, weights: int) -> None:
        run(self._at, first, stop, weights * len(self.sums))
        _require_bits(self._fields["needed_bits"])

    def on_this_cpu(self) -> None:
        self._arrays["bytes"] = np.empty((len(self.sums), BYTES_HEAD + self._program.widest), np.int8)
        self._fields["bytes"] = address(self._arrays["bytes"])
        phases, weights = PHASES * len(self._program.calls), self._program.weights
        size = max(phases * UNINTERRUPTED_WEIGHTS // max(weights * len(self.sums), 1), 1)
        for first in range(0, phases, size):
            self.run(first, min(first + size, phases), weights)

    def through(self, engine: Engine) -> None:
        # Attention and the rounding cost a token about as much as a few hundred rows of a matrix.
        done, effort = 0, 256 * self._program.widest
        for step, (matrices, places, columns) in enumerate(self._program.calls):
            self.run(done, done := PHASES * step + Phase.MULTIPLY, effort)
            for matrix, place, sums in zip(
                matrices, places, engine.multiply(matrices, self._codes[:, :columns].copy()), strict=True
            ):
                self.sums[:, place : place + matrix.rows] = sums
            done += 1
        self.run(done, PHASES * len(self._program.calls), effort)


def _require_bits(needed: int, allowed: int = CONTRACT.value_bits, what: str = "an activation") -> None:
    if needed > allowed:
        raise InputError(f"this model drives {what} to {needed} bits, and the numeric contract allows {allowed}")
