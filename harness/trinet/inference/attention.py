"""RoPE and causal grouped attention in integers, over a key-value cache."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.numeric_contract import CONTRACT
from trinet.engine.matmul import Matmul, Operand, magnitude
from trinet.inference.cache import LayerCache
from trinet.inference.fixed_point import Int64s, narrow, require_bits, rescale, row_peaks, shift_down
from trinet.inference.tables import tables
from trinet.model.network import Shape

MASKED = -(1 << 60)
RECIPROCAL_BITS = 61
BLOCK_SCORES = 1 << 16
FEWEST_QUERIES = 8


class Angles(NamedTuple):
    """Position by 1 by channel. The sines of a head's first half are negated."""

    cosines: Int64s
    sines: Int64s


def rope_angles(frequencies: Int64s, start: int, stop: int) -> Angles:
    cosine = tables().cosine
    phases = np.arange(start, stop)[:, None, None] * frequencies
    index = shift_down(phases, CONTRACT.phase_bits - CONTRACT.angle_bits)
    cosines, sines = cosine[index % len(cosine)], cosine[(index - len(cosine) // 4) % len(cosine)]
    return Angles(np.concatenate([cosines, cosines], -1), np.concatenate([-sines, sines], -1))


def decay(gaps: Int64s, factors: Int64s, fraction_bits: int) -> Int64s:
    """`exp(-gaps * factors / 2**fraction_bits)` from the table. `gaps` is overwritten."""
    # Past the table's end the answer is 0 anyway, and stopping there keeps the product in range.
    np.minimum(gaps, (CONTRACT.table_range << fraction_bits) // factors + 1, out=gaps)
    gaps *= factors
    return tables().exp.take(shift_down(gaps, fraction_bits - CONTRACT.table_step_bits), mode="clip")


class Attention:
    def __init__(self, shape: Shape, matmul: Matmul) -> None:
        self._shape, self._matmul = shape, matmul
        self._inverse_root = math.isqrt((1 << 2 * CONTRACT.attention_factor_bits) // shape.head_size)

    def attend(
        self,
        queries: Int64s,
        keys: Int64s,
        values: Int64s,
        angles: Angles,
        cache: LayerCache,
        first: int,
        window: int | None = None,
    ) -> Int64s:
        """Cache the positions from `first` on, and give what each draws from itself and those before it."""
        heads, kv_heads, head_size = self._shape.heads, self._shape.kv_heads, self._shape.head_size
        count = len(queries)
        vectors = np.concatenate([queries, keys, values], axis=1).reshape(count, -1, head_size)
        require_bits(magnitude(vectors).bit_length(), CONTRACT.attention_input_bits, "a query, key or value")
        vectors[:, : heads + kv_heads] = _rotate(vectors[:, : heads + kv_heads], angles)
        codes, steps = _quantise_heads(vectors)
        cache.write(first, codes[:, heads:], steps[:, heads:, 0])

        # From here on: key-value head, position, query head of that group, channel.
        query_codes = codes[:, :heads].reshape(count, kv_heads, -1, head_size).swapaxes(0, 1)
        factors = shift_down(steps[:, :heads] * self._inverse_root, CONTRACT.fraction_bits)
        factors = factors.reshape(count, kv_heads, -1, 1).swapaxes(0, 1)
        cached = self._matmul.operand(cache.codes[:, : first + count])
        size = max(BLOCK_SCORES // (heads * (first + count)), FEWEST_QUERIES)
        blocks = [
            self._mix(
                query_codes[:, start : start + size],
                factors[:, start : start + size],
                cached,
                cache.steps,
                first + start,
                window,
            )
            for start in range(0, count, size)
        ]
        return np.concatenate(blocks, axis=1).swapaxes(0, 1).reshape(count, -1)

    def _mix(
        self,
        queries: NDArray[np.int16],
        factors: Int64s,
        cached: Operand,
        steps: Int64s,
        position: int,
        window: int | None,
    ) -> Int64s:
        kv_heads, count, group, head_size = queries.shape
        seen = position + count
        keys = Operand(cached.values[:kv_heads, :seen].swapaxes(1, 2), cached.bound)
        values = Operand(cached.values[kv_heads:, :seen], cached.bound)

        scores = self._matmul.product(queries.reshape(kv_heads, -1, head_size), keys)
        scores *= steps[:kv_heads, None, :seen]
        if count > 1:
            later = np.arange(count) > np.arange(count).repeat(group)[:, None]
            np.copyto(scores[..., position:], MASKED, where=later)
        if window:
            np.copyto(
                scores, MASKED, where=np.arange(seen) <= np.arange(position, seen).repeat(group)[:, None] - window
            )
        gaps = np.subtract(scores.max(axis=-1, keepdims=True), scores, out=scores)
        weights = decay(gaps, factors.reshape(kv_heads, -1, 1), CONTRACT.fraction_bits + CONTRACT.attention_factor_bits)
        totals = weights.sum(axis=-1, keepdims=True)

        # A value's step varies along the summed axis, so it is folded into the weights first.
        weights *= steps[kv_heads:, None, :seen]
        weights, weight_shifts = narrow(weights, CONTRACT.attention_weight_bits)
        mixed, shifts = narrow(self._matmul.product(weights, values), CONTRACT.attention_output_bits)
        mixed *= (1 << RECIPROCAL_BITS) // totals
        return rescale(mixed, weight_shifts + shifts - RECIPROCAL_BITS).reshape(queries.shape)


def _rotate(vectors: Int64s, angles: Angles) -> Int64s:
    half = vectors.shape[-1] // 2
    rotated = np.concatenate([vectors[..., half:], vectors[..., :half]], axis=-1)
    rotated *= angles.sines
    rotated += vectors * angles.cosines
    return shift_down(rotated, CONTRACT.cosine_bits)


def _quantise_heads(vectors: Int64s) -> tuple[NDArray[np.int16], Int64s]:
    """Codes within the operand limit, and a whole-number step for each head of each token. Overwrites `vectors`."""
    steps = row_peaks(vectors) // CONTRACT.operand_limit + 1
    vectors += steps >> 1
    vectors //= steps
    return vectors.astype(np.int16), steps
