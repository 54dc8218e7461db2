"""The float model whose behaviour a contract keeps: its forward pass, and gradients through it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.model.architectures.block import ATTENTION, FEED_FORWARD, HEAD_NORMS, Sublayer
from trinet.model.formats.stored import StoredModel, Ternary
from trinet.model.network import Gate, Norm, Shape

Item = TypeVar("Item")
Singles = NDArray[np.float32]
Key = tuple[int, str]
"""A layer, and a matrix's kind or a norm's role."""
Tokens = Sequence[int]
Taps = dict[Key, tuple[Singles, Singles]]
"""Each matrix's input, and the gradient at its output, position by channel."""
Pullback = Callable[[Singles], Singles]
"""Turns the gradient at a step's output into the gradient at its input."""
Mixed = tuple[Singles, Callable[[Singles], Sequence[Singles]]]
"""A mix's output, and its pullback to each input."""

BLOCK_QUERIES = 256
BATCH_TOKENS = 256


@dataclass(frozen=True, eq=False)
class FloatNorm:
    gains: Singles
    epsilon: float

    @classmethod
    def of(cls, norm: Norm) -> "FloatNorm":
        channels = len(norm.weights.multipliers)
        gains = np.ldexp(norm.weights.multipliers / math.sqrt(channels), norm.weights.exponent)
        return cls(gains.astype(np.float32), math.ldexp(norm.epsilon / channels, -2 * CONTRACT.fraction_bits))

    def apply(self, values: Singles) -> tuple[Singles, Pullback]:
        inverse = 1 / np.sqrt(np.square(values).mean(-1, keepdims=True) + self.epsilon)
        unit = values * inverse

        def back(gradient: Singles) -> Singles:
            gradient = gradient * self.gains
            return np.asarray((gradient - unit * (gradient * unit).mean(-1, keepdims=True)) * inverse)

        return unit * self.gains, back


@dataclass(frozen=True, eq=False)
class Reference:
    shape: Shape
    gate: Gate
    frequencies: NDArray[np.int64]
    embedding: Singles
    norms: dict[Key, FloatNorm]
    weights: dict[Key, Singles]
    final_norm: FloatNorm
    head: Singles
    biases: dict[Key, Singles]
    windows: Sequence[int | None]

    @classmethod
    def of(cls, stored: StoredModel) -> "Reference":
        shape, weights, biases, norms = stored.shape, {}, {}, dict[Key, FloatNorm]()
        for layer in range(shape.layers):
            norms |= {(layer, role): FloatNorm.of(norm) for role, norm in stored.layer_norms(layer).items()}
            for kind in shape.matrices():
                if isinstance(found := stored.weights(layer, kind), Ternary) or stored.input_norm(layer, kind):
                    raise InputError("only a model with float matrices can be compiled; run this one as it is")
                weights[layer, kind] = found.astype(np.float32)
                if (bias := stored.bias(layer, kind)) is not None:
                    biases[layer, kind] = bias.astype(np.float32)
        embedding = stored.embedding().astype(np.float32)
        head = embedding if (rows := stored.head()) is None else rows.astype(np.float32)
        if not all(np.isfinite(array).all() for array in (embedding, head, *weights.values())):
            raise InputError("a weight is not a finite number")
        final_norm = FloatNorm.of(stored.final_norm())
        return cls(
            shape, stored.gate, stored.frequencies, embedding, norms, weights, final_norm, head, biases, stored.windows
        )

    def states(self, tokens: Tokens) -> Singles:
        """What the head is multiplied by at each position."""
        return self.states_of([tokens])[0]

    def states_of(self, sequences: Sequence[Tokens]) -> list[Singles]:
        """Of several sequences, in one pass over the weights."""
        return np.split(_Pass(self, sequences, keep=False).states, list(accumulate(map(len, sequences)))[:-1])

    def greedy(self, prompt: Tokens, count: int, stop_tokens: Tokens) -> list[int]:
        """The likeliest next token, `count` times or up to and with a stop token."""
        answer: list[int] = []
        while len(answer) < count and not (answer and answer[-1] in stop_tokens):
            answer.append(int((self.head @ self.states([*prompt, *answer])[-1]).argmax()))
        return answer

    def taps(self, sequences: Sequence[Tokens], loss_gradient: Pullback) -> Taps:
        """`loss_gradient` turns the logits of the sequences, end to end, into a loss's gradient by them."""
        forward = _Pass(self, sequences, keep=True)
        return forward.backward(loss_gradient(forward.states @ self.head.T) @ self.head)


class _Pass:
    """Sequences side by side through the layers. With `keep`, each step leaves what its gradient needs."""

    def __init__(self, model: Reference, sequences: Sequence[Tokens], keep: bool) -> None:
        self._model, self._keep = model, keep
        # Runs of queries, each with the keys that it may see, so that a long sequence's scores are never all held.
        self._blocks = [
            (slice(first, stop := min(first + BLOCK_QUERIES, end)), slice(start, stop))
            for start, end in pairwise(accumulate(map(len, sequences), initial=0))
            for first in range(start, end, BLOCK_QUERIES)
        ]
        positions = np.concatenate([np.arange(len(tokens)) for tokens in sequences])
        angles = positions[:, None, None] * np.ldexp(2 * math.pi * model.frequencies, -CONTRACT.phase_bits)
        self._cosines, self._sines = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        self._taps: Taps = {}
        self._branches: list[Pullback] = []
        hidden = model.embedding[np.concatenate(sequences)]
        for layer in range(model.shape.layers):
            hidden = hidden + self._sublayer(layer, ATTENTION, partial(self._attention, model.windows[layer]), hidden)
            hidden = hidden + self._sublayer(layer, FEED_FORWARD, self._gate, hidden)
        self.states, self._final_back = model.final_norm.apply(hidden)

    def backward(self, gradient: Singles) -> Taps:
        gradient = self._final_back(gradient)
        while self._branches:
            gradient = gradient + self._branches.pop()(gradient)
        return self._taps

    def _sublayer(self, layer: int, sublayer: Sublayer, mix: Callable[..., Mixed], hidden: Singles) -> Singles:
        normed, norm_back = self._model.norms[layer, sublayer.norm].apply(hidden)
        read, readers_back = zip(*(self._linear(layer, kind, normed) for kind in sublayer.readers), strict=True)
        mixed, mix_back = mix(*read)
        added, writer_back = self._linear(layer, sublayer.writer, mixed)

        def back(gradient: Singles) -> Singles:
            at_read = zip(readers_back, mix_back(writer_back(gradient)), strict=True)
            return norm_back(reduce(np.add, (reader_back(part) for reader_back, part in at_read)))

        self._branches += [back] * self._keep
        return added

    def _linear(self, layer: int, kind: str, inputs: Singles) -> tuple[Singles, Pullback]:
        model = self._model
        weights, norm = model.weights[layer, kind], model.norms.get((layer, HEAD_NORMS.get(kind, "")))
        outputs = inputs @ weights.T
        if (layer, kind) in model.biases:
            outputs += model.biases[layer, kind]
        heads, norm_back = norm.apply(outputs.reshape(-1, model.shape.head_size)) if norm else (outputs, np.asarray)

        def back(gradient: Singles) -> Singles:
            gradient = norm_back(gradient.reshape(by_head)).reshape(gradient.shape)
            self._taps[layer, kind] = inputs, gradient
            return gradient @ weights

        by_head = heads.shape
        return heads.reshape(outputs.shape), back

    def _gate(self, gate: Singles, up: Singles) -> Mixed:
        silu = self._model.gate == "silu"
        factor = (np.tanh(gate / 2) + 1) / 2 if silu else np.maximum(gate, 0)
        opened = gate * factor

        def back(gradient: Singles) -> Sequence[Singles]:
            return gradient * up * (factor + opened * (1 - factor) if silu else 2 * factor), gradient * opened

        return opened * up, back

    def _attention(self, window: int | None, queries: Singles, keys: Singles, values: Singles) -> Mixed:
        root = math.sqrt(self._model.shape.head_size)
        queries, keys, values = map(self._heads, (self._rope(queries) / root, self._rope(keys), values))
        shares, mixed = [], np.empty_like(queries)
        for asking, seen in self._blocks:
            scores = queries[:, :, asking] @ keys[:, :, seen].mT
            scores += np.triu(np.full(scores.shape[-2:], -np.inf, np.float32), asking.start - seen.start + 1)
            if window:
                scores += np.tril(np.full(scores.shape[-2:], -np.inf, np.float32), asking.start - seen.start - window)
            share = softmax(scores)
            mixed[:, :, asking] = share @ values[:, :, seen]
            shares += [share] * self._keep

        def back(gradient: Singles) -> Sequence[Singles]:
            at_mixed = self._heads(gradient)
            at_queries, at_keys, at_values = map(np.zeros_like, (queries, keys, values))
            for (asking, seen), share in zip(self._blocks, shares, strict=True):
                at_scores = at_mixed[:, :, asking] @ values[:, :, seen].mT
                at_scores = share * (at_scores - np.vecdot(at_scores, share)[..., None])
                at_queries[:, :, asking] = at_scores @ keys[:, :, seen]
                at_keys[:, :, seen] += (at_scores.mT @ queries[:, :, asking]).sum(1, keepdims=True)
                at_values[:, :, seen] += (share.mT @ at_mixed[:, :, asking]).sum(1, keepdims=True)
            return (
                self._rope(_channels(at_queries), -1) / root,
                self._rope(_channels(at_keys), -1),
                _channels(at_values),
            )

        return _channels(mixed), back

    def _heads(self, values: Singles) -> Singles:
        """Key-value head, head of its group, position, channel."""
        shape = self._model.shape
        return values.reshape(len(values), shape.kv_heads, -1, shape.head_size).transpose(1, 2, 0, 3)

    def _rope(self, values: Singles, direction: int = 1) -> Singles:
        first, second = np.split(values.reshape(len(values), -1, self._model.shape.head_size), 2, axis=-1)
        cosines, sines = self._cosines, direction * self._sines
        turned = np.concatenate([first * cosines - second * sines, second * cosines + first * sines], axis=-1)
        return np.asarray(turned.reshape(values.shape), np.float32)


def batches(items: Iterable[Item], tokens: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Runs of items that are worth one pass together."""
    batch, size = list[Item](), 0
    for item in items:
        if batch and size + tokens(item) > BATCH_TOKENS:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += tokens(item)
    if batch:
        yield batch


def softmax(scores: Singles) -> Singles:
    # Far smaller shares would be subnormal, which slows a matmul down a hundredfold.
    shares = np.exp(np.maximum(scores - scores.max(-1, keepdims=True), -40))
    return np.asarray(shares / shares.sum(-1, keepdims=True))


def _channels(heads: Singles) -> Singles:
    return heads.transpose(2, 0, 1, 3).reshape(heads.shape[2], -1)
