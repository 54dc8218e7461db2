"""The norm, the rounding before a matrix, and the gate, for one token. Each overwrites its input.

`carried` is a shift that activations are still owed, because they would not have fitted with it.
"""

import numpy as np
from numpy.typing import NDArray

from trinet.core.jit import kernel, view
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Int64s
from trinet.kernels.fixed_point import FRACTION_BITS, VALUE_BITS, integer_sqrt, narrow, peak, rescale, shift
from trinet.kernels.instructions import bit_length

NORM_INPUT_BITS, NORM_RECIPROCAL_BITS = CONTRACT.norm_input_bits, CONTRACT.norm_reciprocal_bits
CODE_INPUT_BITS, STEP_BITS = CONTRACT.code_input_bits, CONTRACT.step_bits
GATE_BITS, TABLE_STEP_BITS = CONTRACT.gate_bits, CONTRACT.table_step_bits
TABLE_END = CONTRACT.table_range << TABLE_STEP_BITS
RECIPROCAL_BITS, STEP_GUARD_BITS = 50, 30


@kernel
def normalise(values: Int64s, norm: int, carried: int) -> int:
    """`norm` is the address of its epsilon, its exponent and its multipliers. Gives what `rescale` does."""
    head, multipliers = view(norm, 2, np.int64), view(norm + 16, len(values), np.int64)
    squares = head[0] >> min(2 * (narrow(values, NORM_INPUT_BITS) + carried), 63)
    for index in range(len(values)):
        squares += values[index] * values[index]
    reciprocal = (1 << NORM_RECIPROCAL_BITS) // max(integer_sqrt(squares), 1)
    for index in range(len(values)):
        values[index] *= reciprocal * multipliers[index]
    return rescale(values, head[1] + FRACTION_BITS - NORM_RECIPROCAL_BITS)


@kernel
def quantise(values: Int64s, spare: Int64s, limit: int, rotation: int, codes: NDArray[np.int16]) -> tuple[int, int]:
    """Fill `codes` so that the largest is ±`limit`. One of them stands for `step * 2**exponent`, which this gives."""
    narrowed, half = narrow(values, CODE_INPUT_BITS), len(values) // 2
    # Hadamard's butterflies, across all blocks at once. They leave the blocks interleaved.
    for _ in range(bit_length(rotation) - 1):
        sums, differences = spare[:half], spare[half:]
        for index in range(half):
            sums[index] = values[2 * index] + values[2 * index + 1]
            differences[index] = values[2 * index] - values[2 * index + 1]
        values, spare = spare, values
    largest, blocks = max(peak(values), 1), len(values) // rotation
    reciprocal = (limit << RECIPROCAL_BITS) // largest
    if rotation > 1:
        for block in range(blocks):
            into = spare[block * rotation :]
            for index in range(rotation):
                into[index] = values[np.uint64(index * blocks + block)]
        values = spare
    for index in range(len(values)):
        codes[index] = shift(values[index] * reciprocal, -RECIPROCAL_BITS)
    step = (largest << STEP_GUARD_BITS) // limit
    excess = max(bit_length(step) - STEP_BITS, 0)
    return shift(step, -excess), narrowed + excess - STEP_GUARD_BITS


@kernel
def gated(gate: Int64s, up: Int64s, sigmoid: int, into: Int64s) -> int:
    """`SiLU(gate) * up` with the table at `sigmoid`, or with none, `ReLU(gate)**2 * up`. Gives the carried shift."""
    if sigmoid:
        table, excess = view(sigmoid, 2 * TABLE_END + 1, np.int32), max(bit_length(peak(gate)) - GATE_BITS, 0)
        for index in range(len(gate)):
            entry = min(max(shift(gate[index], TABLE_STEP_BITS - FRACTION_BITS), -TABLE_END), TABLE_END)
            into[index] = shift(gate[index], -excess) * table[np.uint64(entry + TABLE_END)]
        exponent = excess - GATE_BITS
    else:
        for index in range(len(gate)):
            into[index] = max(gate[index], 0)
        exponent = 2 * narrow(into, GATE_BITS) - FRACTION_BITS
        for index in range(len(gate)):
            into[index] *= into[index]
    exponent += narrow(up, GATE_BITS) - FRACTION_BITS
    for index in range(len(gate)):
        into[index] *= up[index]
    carried = max(bit_length(peak(into)) + exponent - VALUE_BITS, 0)
    rescale(into, exponent - carried)
    return carried
