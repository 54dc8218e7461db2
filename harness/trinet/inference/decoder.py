"""The forward pass. Block matrices go to an engine; everything between them is done by the kernels, in integers.

Those are imported on first use, so that nothing else waits for their compiler.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.matrix import immutable
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Int64s
from trinet.engine.base import Engine
from trinet.inference.cache import Cache
from trinet.model.network import Network

Logits = NDArray[np.int32]
"""Position by token, with `logit_fraction_bits` fraction bits."""

BLOCK_LOGITS = 1 << 22


class Decoder:
    """One sequence of tokens through a network. However the sequence is cut into calls, the bits are the same."""

    def __init__(self, network: Network, engine: Engine) -> None:
        self.network, self._engine, self.cache = network, engine, Cache(network.shape)

    @property
    def position(self) -> int:
        return self.cache.length

    def fresh(self, level: Network | None = None) -> "Decoder":
        """A decoder for another sequence, or another level, which shares this one's engine."""
        other = copy(self)
        other.network, other.cache = level or self.network, Cache(self.network.shape)
        return other

    def advance(self, tokens: Sequence[int]) -> Int64s:
        """Add `tokens` to the sequence in one batch, and give the hidden state after each. A failure adds nothing."""
        return self.advance_together([(self.cache, tokens)])[0]

    def advance_together(self, sequences: Sequence[tuple[Cache, Sequence[int]]]) -> list[Int64s]:
        """Advance several sequences, each on its own cache, in one pass over the weights."""
        shape, places = self.network.shape, []
        for cache, tokens in sequences:
            if not cache.length < (stop := cache.length + len(tokens)) <= CONTRACT.position_limit:
                raise InputError(f"a sequence takes at least one token a call, and {CONTRACT.position_limit:,} in all")
            if cache.shape != shape:
                raise ValueError("this cache is of another model")
            cache.make_room(stop)
            places += [(cache, position) for position in range(cache.length, stop)]
        if (
            rows := immutable([token for _, tokens in sequences for token in tokens])
        ).dtype.kind != "i" or rows.ndim != 1:
            raise InputError("tokens must be a list of whole numbers")
        shape.require_tokens("token", rows.min(), rows.max())
        from trinet.inference.batch import through_layers

        hidden = through_layers(self.network, self._engine, rows, places)
        for cache, tokens in sequences:
            cache.length += len(tokens)
        return [hidden[a:b] for a, b in pairwise(accumulate((len(tokens) for _, tokens in sequences), initial=0))]

    def logits(self, hidden: Int64s) -> Logits:
        if (hidden := np.ascontiguousarray(hidden, np.int64)).shape[1:] != (self.network.shape.width,):
            raise InputError(f"hidden states are rows of {self.network.shape.width}, as `advance` gives them")
        from trinet.inference.batch import through_head

        return through_head(self.network, hidden)

    def logit_rows(self, hidden: Int64s) -> Iterator[Logits]:
        """The logits of each position in turn, worked out in blocks so that a long sequence's are never all held."""
        size = max(BLOCK_LOGITS // self.network.shape.vocabulary // 8 * 8, 8)
        for start in range(0, len(hidden), size):
            yield from self.logits(hidden[start : start + size])
