"""Turns a stored model's floats into the model's integers.

Only operations that IEEE 754 rounds exactly are used, one element at a time, so no libm or BLAS affects the result.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Trits, largest
from trinet.model.network import InputQuantiser, Linear, Norm, Scales, TokenRows, row_scale_bits
from trinet.model.rotation import hadamard

Floats = NDArray[np.floating[Any]]

LARGEST_EPSILON = 0.01
BLOCK_WEIGHTS = 1 << 16


def to_norm(weights: Floats, epsilon: float) -> Norm:
    if not 0 <= epsilon <= LARGEST_EPSILON:
        raise InputError(f"the norms' epsilon is {epsilon}, outside 0..{LARGEST_EPSILON}")
    channels = len(weights)
    # GGUF holds epsilon as a float32; rounding it so everywhere gives one commitment for every format.
    total_epsilon = math.ldexp(float(np.float32(epsilon)) * channels, 2 * CONTRACT.fraction_bits)
    scaled = weights.astype(np.float64) * math.sqrt(channels)
    return Norm(_to_scales(scaled, CONTRACT.norm_weight_bits), round(total_epsilon))


def to_bias(values: Floats) -> NDArray[np.int64]:
    if _exponent(values, 0) > (bits := CONTRACT.value_bits - CONTRACT.fraction_bits):
        raise InputError(f"a bias is beyond 2^{bits}")
    return np.rint(np.ldexp(values.astype(np.float64), CONTRACT.fraction_bits)).astype(np.int64)


def to_token_rows(weights: Floats, limit: int = CONTRACT.operand_limit) -> TokenRows:
    bits = row_scale_bits(weights.shape[1], CONTRACT.operand_limit, CONTRACT.operand_limit)
    codes, scales = _round_rows(weights, limit, bits)
    return TokenRows(codes.astype(np.int16, copy=False), scales)


def ternary_linear(layer: int, kind: str, trits: Trits, gains: Floats | float, quantiser: InputQuantiser) -> Linear:
    """Weights that are ternary already, with one gain for each row or for all."""
    rows, columns = trits.shape
    scales = _to_scales(np.full(rows, gains, np.float64), row_scale_bits(columns, 1, quantiser.limit))
    return Linear(Matrix(layer, kind, trits), scales, quantiser)


def planar_linear(layer: int, kind: str, weights: Floats, planes: int, quantiser: InputQuantiser) -> Linear:
    """Float weights, rotated to match `quantiser` and rounded to the nearest that `planes` digits hold."""
    rotated = np.empty(weights.shape, np.float32)
    for rows in _row_blocks(weights):
        rotated[rows] = hadamard(weights[rows].astype(np.float32) / quantiser.rotation, quantiser.rotation)
    limit = largest(planes)
    codes, scales = _round_rows(rotated, limit, row_scale_bits(weights.shape[1], limit, quantiser.limit))
    return Linear(Matrix(layer, kind, codes, planes), scales, quantiser)


def find_trits(weights: Floats) -> tuple[Trits, Floats] | None:
    """The trits and row gains of a matrix whose every row has a single magnitude beside zero, or None."""
    trits, gains = np.empty(weights.shape, np.int8), np.empty(len(weights))
    for rows in _row_blocks(weights):
        block = weights[rows].astype(np.float32)
        peaks = np.abs(block).max(axis=1, keepdims=True)
        signs = np.sign(block)
        if not np.array_equal(signs * peaks, block):
            return None
        trits[rows], gains[rows] = signs, peaks[:, 0]
    return trits, gains


def absmean_trits(weights: Floats) -> tuple[Trits, float]:
    """BitNet's rounding of its float training weights: to trits, in units of their mean magnitude."""
    # A float sum would depend on its order, so the mean is taken in integers.
    exponent = _exponent(_row_peaks(weights), 30)
    total = sum(
        int(np.rint(np.ldexp(np.abs(weights[rows].astype(np.float64)), -exponent)).astype(np.int64).sum())
        for rows in _row_blocks(weights)
    )
    mean = max(math.ldexp(total / weights.size, exponent), 1e-5)
    return np.rint(weights.astype(np.float32) / np.float32(mean)).clip(-1, 1).astype(np.int8), mean


def _round_rows(weights: Floats, limit: int, scale_bits: int) -> tuple[NDArray[Any], Scales]:
    # Each step is fixed first, and upwards, so that its own rounding adds no error and nothing is clipped.
    wanted = _row_peaks(weights) / limit
    exponent = _exponent(wanted, scale_bits)
    multipliers = np.maximum(np.ceil(np.ldexp(wanted, -exponent)), 1)
    steps = np.ldexp(multipliers, exponent)[:, None]
    codes = np.empty(weights.shape, np.int8 if limit <= np.iinfo(np.int8).max else np.int16)
    for rows in _row_blocks(weights):
        codes[rows] = np.rint(weights[rows].astype(np.float64) / steps[rows])
    return codes, Scales(multipliers.astype(np.int64), exponent)


def _to_scales(values: Floats, bits: int) -> Scales:
    exponent = _exponent(values, bits)
    return Scales(np.rint(np.ldexp(values, -exponent)).astype(np.int64), exponent)


def _exponent(values: Floats, bits: int) -> int:
    """The power of two in units of which the largest of `values` has `bits` bits."""
    peak = float(np.abs(values).max())
    if not math.isfinite(peak):
        raise InputError("a weight or a scale is not a finite number")
    return math.frexp(peak)[1] - bits


def _row_peaks(weights: Floats) -> Floats:
    peaks = [np.abs(weights[rows].astype(np.float32)).max(axis=1) for rows in _row_blocks(weights)]
    return np.concatenate(peaks).astype(np.float64)


def _row_blocks(weights: Floats) -> Iterator[slice]:
    """Runs of rows small enough that their temporaries stay in cache."""
    size = max(BLOCK_WEIGHTS // weights.shape[1], 1)
    return (slice(start, start + size) for start in range(0, len(weights), size))
