"""RoPE and causal grouped attention, over a cache whose keys and values lie in tiles, as weights do."""

import numpy as np
from numpy.typing import NDArray

from trinet.core.jit import Record, int64, kernel, view
from trinet.core.numeric_contract import CONTRACT
from trinet.core.packing import TILE_COLUMNS, TILE_ROWS
from trinet.core.trits import Int64s
from trinet.kernels.fixed_point import FRACTION_BITS, copy, narrow, peak, rescale, shift
from trinet.kernels.instructions import bit_length
from trinet.kernels.layers import TABLE_END, TABLE_STEP_BITS
from trinet.kernels.product import multiply_block

INPUT_BITS, FACTOR_BITS = CONTRACT.attention_input_bits, CONTRACT.attention_factor_bits
WEIGHT_BITS, OUTPUT_BITS = CONTRACT.attention_weight_bits, CONTRACT.attention_output_bits
PHASE_BITS, ANGLE_BITS, COSINE_BITS = CONTRACT.phase_bits, CONTRACT.angle_bits, CONTRACT.cosine_bits
OPERAND_LIMIT, TABLE_RANGE = CONTRACT.operand_limit, CONTRACT.table_range
CACHED_STEP_BITS, RECIPROCAL_BITS, LIMB_BITS = 26, 61, 11
SCORE_BITS = FRACTION_BITS + FACTOR_BITS
ANGLES = 1 << ANGLE_BITS


@kernel
def code_head(values: Int64s, job: Record, position: int) -> tuple[int, int]:
    """Turn one head by RoPE, unless `position` is negative, and round it to codes. Gives a step and its shift."""
    narrowed, half = narrow(values, INPUT_BITS), len(values) // 2
    frequencies, cosine = view(job.frequencies, half, np.int64), view(job.cosine, ANGLES, np.int32)
    for index in range(half if position >= 0 else 0):
        angle = shift(position * frequencies[index], ANGLE_BITS - PHASE_BITS)
        cos, sin = cosine[angle & ANGLES - 1], cosine[angle - ANGLES // 4 & ANGLES - 1]
        first, second = values[index], values[half + index]
        values[index] = shift(first * cos - second * sin, -COSINE_BITS)
        values[half + index] = shift(second * cos + first * sin, -COSINE_BITS)
    step = peak(values) // OPERAND_LIMIT + 1
    for index in range(len(values)):
        values[index] = (values[index] + (step >> 1)) // step
    return step, narrowed


@kernel
def _cached(job: Record, token: Record, layer: int, head: int) -> tuple[int, int, Int64s, Int64s]:
    """Where one head's keys and values are, and their steps."""
    room, place = token.room, 2 * (layer * job.kv_heads + head)
    keys, steps = token.codes + 2 * place * room * job.padded_head, token.steps + 8 * place * room
    return keys, keys + 2 * room * job.padded_head, view(steps, room, np.int64), view(steps + 8 * room, room, np.int64)


@kernel
def remember(job: Record, token: Record, layer: int, keys: Int64s, values: Int64s) -> None:
    """Add a token to its cache. In the keys' tiles a position is a row, and in the values' it is a column."""
    size, position = job.head_size, token.position
    for head in range(job.kv_heads):
        keys_at, values_at, key_steps, value_steps = _cached(job, token, layer, head)
        key, value = keys[head * size : (head + 1) * size], values[head * size : (head + 1) * size]
        step, narrowed = code_head(key, job, position)
        key_steps[position] = step << narrowed
        step, narrowed = code_head(value, job, int64(-1))
        value_steps[position] = step << narrowed
        key_tiles, value_tiles = view(keys_at, 1, np.int16), view(values_at, 1, np.int16)
        for channel in range(size):
            key_tiles[_place(position, channel, job.padded_head)] = key[channel]
            value_tiles[_place(channel, position, token.room)] = value[channel]


@kernel
def _place(row: int, column: int, columns: int) -> int:
    return row // TILE_ROWS * TILE_ROWS * columns + column // 2 * 2 * TILE_ROWS + row % TILE_ROWS * 2 + column % 2


@kernel
def _soften(scores: Int64s, steps: Int64s, factor: int, exp: NDArray[np.int32]) -> int:
    """Turn a query's products with the keys into weights, and give their total."""
    best, total, furthest = -(1 << 62), 0, (TABLE_RANGE << SCORE_BITS) // factor + 1
    for index in range(len(scores)):
        scores[index] *= steps[index]
        best = max(best, scores[index])
    for index in range(len(scores)):
        entry = shift(min(best - scores[index], furthest) * factor, TABLE_STEP_BITS - SCORE_BITS)
        scores[index] = min(entry, TABLE_END)
    for index in range(len(scores)):
        scores[index] = exp[np.uint64(scores[index])]
        total += scores[index]
    return total


@kernel
def attend(job: Record, token: Record, layer: int, window: int, head: int, queries: Int64s, into: Int64s) -> int:
    """What the query heads that share one key head draw from the cache. Gives what `rescale` does."""
    size, width, group = job.head_size, job.padded_head, len(queries) // job.head_size
    keys, values, all_key_steps, all_value_steps = _cached(job, token, layer, head)
    stop = token.position + 1
    first = max(stop - window, 0)
    start = first - first % TILE_COLUMNS
    span = (stop - start + TILE_COLUMNS - 1) // TILE_COLUMNS * TILE_COLUMNS
    codes, limbs = np.zeros(group * width, np.int16), np.zeros(2 * group * span, np.int16)
    scores, mixed = np.empty(group * span, np.int64), np.empty(2 * group * width, np.int64)
    key_steps, value_steps = np.empty(stop - first, np.int64), np.empty(stop - first, np.int64)
    factors, totals, shifts = np.empty(group, np.int64), np.empty(group, np.int64), np.empty(group, np.int64)
    copy(all_key_steps[first:stop], key_steps)
    copy(all_value_steps[first:stop], value_steps)
    key_shift, value_shift, needed = narrow(key_steps, CACHED_STEP_BITS), narrow(value_steps, CACHED_STEP_BITS), 0

    for query in range(group):
        own = queries[query * size : (query + 1) * size]
        step, narrowed = code_head(own, job, token.position)
        factor, exponent = step * job.inverse_root, narrowed + key_shift - FRACTION_BITS
        # From this factor on, any gap at all gives a weight of 0.
        is_saturated = bit_length(factor) + exponent > RECIPROCAL_BITS
        factors[query] = 1 << RECIPROCAL_BITS if is_saturated else shift(factor, exponent)
        for channel in range(size):
            codes[query * width + channel] = own[channel]
    for row in range(0, span, TILE_ROWS):
        tiles, sums = keys + 2 * (start + row) * width, int64(scores.ctypes.data) + 8 * row
        multiply_block(
            tiles, int64(16), width // TILE_COLUMNS, int64(codes.ctypes.data), 2 * width, group, sums, 8 * span
        )

    for query in range(group):
        weights = scores[query * span + first - start :][: stop - first]
        totals[query] = _soften(weights, key_steps, factors[query], view(job.exp, TABLE_END + 1, np.int32))
        # A value's step varies along the summed axis, so it is folded into the weights first.
        for index in range(len(weights)):
            weights[index] *= value_steps[index]
        shifts[query] = narrow(weights, WEIGHT_BITS) + value_shift
        high, low = limbs[2 * query * span + first - start :], limbs[(2 * query + 1) * span + first - start :]
        for index in range(len(weights)):
            high[index], low[index] = weights[index] >> LIMB_BITS, weights[index] & (1 << LIMB_BITS) - 1
    for row in range(0, width, TILE_ROWS):
        tiles, sums = values + 2 * (row * token.room + start * TILE_ROWS), int64(mixed.ctypes.data) + 8 * row
        multiply_block(
            tiles, int64(16), span // TILE_COLUMNS, int64(limbs.ctypes.data), 2 * span, 2 * group, sums, 8 * width
        )

    for query in range(group):
        own = into[query * size : (query + 1) * size]
        for channel in range(size):
            own[channel] = (mixed[2 * query * width + channel] << LIMB_BITS) + mixed[(2 * query + 1) * width + channel]
        exponent, reciprocal = narrow(own, OUTPUT_BITS) + shifts[query], (1 << RECIPROCAL_BITS) // totals[query]
        for channel in range(size):
            own[channel] *= reciprocal
        needed = max(needed, rescale(own, exponent - RECIPROCAL_BITS))
    # Numba frees an array after its last use by name, which an address is not.
    return needed + 0 * (len(codes) + len(limbs))
