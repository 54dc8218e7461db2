"""The forward pass. Block matrices go to an engine; everything between them is done here, in integers."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.matrix import immutable
from trinet.core.numeric_contract import CONTRACT
from trinet.engine.base import Engine
from trinet.engine.matmul import FLOAT64, Matmul, WeightMultiplier, magnitude
from trinet.inference.attention import Attention, rope_angles
from trinet.inference.cache import Cache
from trinet.inference.fixed_point import Int64s, require_bits, rescale
from trinet.inference.layers import dequantise, gated, normalise, quantise
from trinet.model.architectures.block import ATTENTION, FEED_FORWARD, HEAD_NORMS, Sublayer
from trinet.model.network import Layer, Network

Logits = NDArray[np.int32]
"""Position by token, with `logit_fraction_bits` fraction bits."""

BLOCK_LOGITS = 1 << 22


class Decoder:
    """One sequence of tokens through a network. However the sequence is cut into calls, the bits are the same.

    `matmul` does the host's own products: attention and the head.
    """

    def __init__(self, network: Network, engine: Engine, matmul: Matmul = FLOAT64) -> None:
        matmul.check()
        self.network, self._engine = network, engine
        self._head, self._attention = WeightMultiplier(matmul), Attention(network.shape, matmul)
        self._cache = Cache(network.shape)

    @property
    def position(self) -> int:
        return self._cache.length

    def fresh(self, level: Network | None = None) -> "Decoder":
        """A decoder for another sequence, or another level, which shares this one's engine and converted head."""
        other = copy(self)
        other.network, other._cache = level or self.network, Cache(self.network.shape)
        return other

    def advance(self, tokens: Sequence[int]) -> Int64s:
        """Add `tokens` to the sequence in one batch, and give the hidden state after each. A failure adds nothing."""
        return self.advance_together([(self._cache, tokens)])[0]

    def advance_together(self, sequences: Sequence[tuple[Cache, Sequence[int]]]) -> list[Int64s]:
        """Advance several sequences, each on its own cache, in one pass over the weights."""
        network, parts, total = self.network, [], 0
        for cache, tokens in sequences:
            if not cache.length < (stop := cache.length + len(tokens)) <= CONTRACT.position_limit:
                raise InputError(f"a sequence takes at least one token a call, and {CONTRACT.position_limit:,} in all")
            rows = slice(total, total := total + len(tokens))
            parts.append((cache, rows, rope_angles(network.frequencies, cache.length, stop)))
        hidden = self._embed([token for _, tokens in sequences for token in tokens])

        def attend(index: int, queries: Int64s, keys: Int64s, values: Int64s) -> Int64s:
            mixed = [
                self._attention.attend(
                    queries[rows],
                    keys[rows],
                    values[rows],
                    angles,
                    cache.layers[index],
                    cache.length,
                    network.layers[index].window,
                )
                for cache, rows, angles in parts
            ]
            return np.concatenate(mixed)

        for index, layer in enumerate(network.layers):
            hidden += self._sublayer(layer, ATTENTION, partial(attend, index), hidden)
            hidden += self._sublayer(layer, FEED_FORWARD, partial(gated, function=network.gate), hidden)
        states = [hidden[rows] for _, rows, _ in parts]
        for cache, tokens in sequences:
            cache.length += len(tokens)
        return states

    def logits(self, hidden: Int64s) -> Logits:
        head = self.network.head
        inputs = quantise(normalise(hidden, self.network.final_norm), CONTRACT.operand_limit)
        sums = self._head.multiply(inputs.codes, head.codes, head)
        logits = dequantise(sums, inputs, head.scales, CONTRACT.logit_fraction_bits)
        require_bits(magnitude(logits).bit_length(), 31, "a logit")
        return logits.astype("<i4")

    def logit_rows(self, hidden: Int64s) -> Iterator[Logits]:
        """The logits of each position in turn, worked out in blocks so that a long sequence's are never all held."""
        size = max(BLOCK_LOGITS // self.network.shape.vocabulary, 1)
        for start in range(0, len(hidden), size):
            yield from self.logits(hidden[start : start + size])

    def _embed(self, tokens: Sequence[int]) -> Int64s:
        embedding = self.network.embedding
        if (rows := immutable(tokens)).dtype.kind != "i" or rows.ndim != 1:
            raise InputError("tokens must be a list of whole numbers")
        self.network.shape.require_tokens("token", min(tokens), max(tokens))
        values = embedding.codes[rows] * embedding.scales.multipliers[rows, None]
        return rescale(values, np.array([embedding.scales.exponent + CONTRACT.fraction_bits]))

    def _sublayer(self, layer: Layer, sublayer: Sublayer, mix: Callable[..., Int64s], hidden: Int64s) -> Int64s:
        read = self._project(layer, normalise(hidden, layer.norms[sublayer.norm]), *sublayer.readers)
        return self._project(layer, mix(*read), sublayer.writer)[0]

    def _project(self, layer: Layer, activations: Int64s, *kinds: str) -> list[Int64s]:
        outputs = []
        for quantiser, sharing in groupby((layer.linears[kind] for kind in kinds), lambda linear: linear.quantiser):
            linears = list(sharing)
            inputs = quantise(
                normalise(activations, quantiser.norm) if quantiser.norm else activations,
                quantiser.limit,
                quantiser.rotation,
            )
            products = self._engine.multiply([linear.matrix for linear in linears], inputs.codes)
            for sums, linear in zip(products, linears, strict=True):
                output = dequantise(sums, inputs, linear.scales) + (0 if linear.bias is None else linear.bias)
                if norm := layer.norms.get(HEAD_NORMS.get(linear.matrix.kind, "")):
                    output = normalise(output.reshape(-1, self.network.shape.head_size), norm).reshape(output.shape)
                outputs.append(output)
        return outputs
