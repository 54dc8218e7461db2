"""The norm, the rounding around a matrix product, and the gate. Activations have `fraction_bits` fraction bits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.numeric_contract import CONTRACT
from trinet.inference.fixed_point import Int64s, integer_sqrt, narrow, rescale, row_peaks, shift_down
from trinet.inference.tables import tables
from trinet.model.network import Gate, Norm, Scales
from trinet.model.rotation import hadamard

RECIPROCAL_BITS = 50
STEP_GUARD_BITS = 30


class Quantised(NamedTuple):
    """The activations `codes * steps * 2**exponents`, with one step and one exponent a token."""

    codes: NDArray[np.int16]
    steps: Int64s
    exponents: Int64s


def normalise(activations: Int64s, norm: Norm) -> Int64s:
    values, shifts = narrow(activations, CONTRACT.norm_input_bits)
    squares = np.einsum("ij,ij->i", values, values)[:, None]
    squares += norm.epsilon >> np.minimum(2 * shifts, 63)
    values *= (1 << CONTRACT.norm_reciprocal_bits) // np.maximum(integer_sqrt(squares), 1)
    values *= norm.weights.multipliers
    exponent = norm.weights.exponent + CONTRACT.fraction_bits - CONTRACT.norm_reciprocal_bits
    return rescale(values, np.array([exponent]))


def quantise(activations: Int64s, limit: int, rotation: int = 1) -> Quantised:
    """Round each token's activations so that the largest becomes ±`limit`."""
    values, shifts = narrow(activations, CONTRACT.code_input_bits)
    if rotation > 1:
        values = hadamard(values.astype(np.int32), rotation).astype(np.int64)
    peaks = np.maximum(row_peaks(values), 1)
    values *= (limit << RECIPROCAL_BITS) // peaks
    steps, step_shifts = narrow((peaks << STEP_GUARD_BITS) // limit, CONTRACT.step_bits)
    codes = shift_down(values, RECIPROCAL_BITS).astype(np.int16)
    return Quantised(codes, steps, shifts + step_shifts - STEP_GUARD_BITS)


def dequantise(sums: Int64s, inputs: Quantised, scales: Scales, fraction_bits: int = CONTRACT.fraction_bits) -> Int64s:
    """Apply each row's scale and each token's step to an exact product. `sums` is left as it is."""
    values = sums * scales.multipliers
    values *= inputs.steps
    return rescale(values, inputs.exponents + (scales.exponent + fraction_bits - CONTRACT.fraction_bits))


def gated(gate: Int64s, up: Int64s, function: Gate) -> Int64s:
    """`SiLU(gate) * up`, or `ReLU(gate)**2 * up`."""
    fraction = CONTRACT.fraction_bits
    values, exponents = narrow(gate if function == "silu" else np.maximum(gate, 0), CONTRACT.gate_bits)
    if function == "silu":
        sigmoid = tables().sigmoid
        step = fraction - CONTRACT.table_step_bits
        middle = (len(sigmoid) // 2 << step) + (1 << (step - 1))
        index = gate + middle
        index >>= step
        values *= sigmoid.take(index, mode="clip")
        exponents -= CONTRACT.gate_bits
    else:
        values *= values
        exponents = 2 * exponents - fraction
    factors, shifts = narrow(up, CONTRACT.gate_bits)
    values *= factors
    return rescale(values, exponents + shifts - fraction)
