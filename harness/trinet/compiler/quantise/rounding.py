"""Rounds a matrix so that its errors cancel where the model is sensitive.

Weights are rounded one after another, and each error is passed on to the weights not yet rounded, along its row and
down its column, in the proportions that the Cholesky factors of the curvature give.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky

from trinet.compiler.quantise.sensitivity import Curvature
from trinet.compiler.reference.float_pass import Key, Singles
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import largest
from trinet.model.formats.compiled import compiled_quantiser
from trinet.model.network import Linear, Scales, row_scale_bits
from trinet.model.rotation import hadamard

# A few thousand tokens overstate correlations, so each factor is drawn towards its diagonal.
INPUT_SHRINKAGE, OUTPUT_SHRINKAGE = 0.1, 0.35
CLIPS = np.geomspace(0.3, 1, 12, dtype=np.float32)
FEEDBACK_ROOM = 1.08
"""Passed-on errors spread the weights a little wider than they began."""
ONE_PLANE_ERROR, PLANE_GAIN = 0.25, 7.2
"""The squared error of rounding a bell curve of variance 1 to one plane, and what each further plane divides it by."""


class Feedback(NamedTuple):
    order: NDArray[np.intp]
    """The most sensitive first, when most of the others can still make up for them."""
    shares: Singles
    """`shares[i, j]` is how much of the error at step j is passed to the later step i."""
    remainder: float
    """The curvature that is left to meet independent errors."""

    @classmethod
    def of(cls, curvature: Singles, shrinkage: float) -> "Feedback":
        diagonal = np.diag(curvature).astype(np.float64)
        unit = diagonal.mean() or 1
        order = diagonal.argsort()
        shrunk = curvature[order][:, order].astype(np.float64) * ((1 - shrinkage) / unit)
        np.fill_diagonal(shrunk, diagonal[order] / unit + 1e-4)
        factor = cholesky(shrunk, lower=True, overwrite_a=True, check_finite=False)
        pivots = np.diag(factor)
        shares = np.ascontiguousarray((factor / pivots)[::-1, ::-1].T, np.float32)
        return cls(order[::-1], shares, float(pivots @ pivots * diagonal.mean()))


@dataclass(frozen=True, eq=False)
class Roundable:
    """A rotated matrix with rows of variance 1, ready to be rounded to any number of planes."""

    key: Key
    weights: Singles
    row_sizes: Singles
    rows: Feedback
    columns: Feedback

    @classmethod
    def of(cls, key: Key, weights: Singles, curvature: Curvature) -> "Roundable":
        block = compiled_quantiser(weights.shape[1]).rotation
        rotated = hadamard(weights / np.float32(block), block)
        sizes = np.sqrt(np.square(rotated).mean(axis=1))
        rows = Feedback.of(curvature.outputs * sizes * sizes[:, None], OUTPUT_SHRINKAGE)
        columns = Feedback.of(hadamard(hadamard(curvature.inputs, block).T, block), INPUT_SHRINKAGE)
        unit_rows = rotated / np.where(sizes == 0, 1, sizes)[:, None]
        return cls(key, unit_rows[rows.order][:, columns.order], sizes[rows.order], rows, columns)

    def predicted_kl(self, planes: int) -> float:
        return self.rows.remainder * self.columns.remainder / 2 * ONE_PLANE_ERROR / PLANE_GAIN ** (planes - 1)

    def rounded(self, planes: int) -> Linear:
        limit, quantiser = largest(planes), compiled_quantiser(self.weights.shape[1])
        wanted = _best_steps(self.weights, limit).astype(np.float64) * self.row_sizes
        # A lower level multiplies the scales by 3 for each plane that it drops, and they must still fit.
        room = row_scale_bits(self.weights.shape[1], limit + 1, quantiser.limit) - 1
        bits = min(room, CONTRACT.row_scale_bits - (3 ** (planes - 1)).bit_length())
        exponent = math.frexp(wanted.max())[1] - bits
        multipliers = np.maximum(np.ceil(np.ldexp(wanted, -exponent)), 1)
        steps = np.ldexp(multipliers, exponent) / np.where(self.row_sizes == 0, 1, self.row_sizes)
        codes = round_with_feedback(
            self.weights, steps.astype(np.float32), limit, self.rows.shares, self.columns.shares
        )
        rows, columns = self.rows.order.argsort(), self.columns.order.argsort()
        multipliers[self.row_sizes == 0] = 0
        matrix = Matrix.of_codes(*self.key, codes[rows][:, columns], planes)
        return Linear(matrix, Scales(multipliers[rows].astype(np.int64), exponent), quantiser)


def round_with_feedback(weights: Singles, steps: Singles, limit: int, down: Singles, across: Singles) -> Singles:
    """Whole multiples of each row's step. The weights of one antidiagonal do not affect each other, so go together."""
    rows, columns = weights.shape
    codes, errors, carried = np.zeros_like(weights), np.zeros_like(weights), np.zeros((columns, rows), np.float32)
    for diagonal in range(rows + columns - 1):
        first, stop = max(diagonal - columns + 1, 0), min(diagonal + 1, rows)
        row = np.arange(first, stop)
        column, span = diagonal - row, slice(diagonal - stop + 1, diagonal - first + 1)
        from_left = np.vecdot(errors[first:stop, : diagonal - first], across[span, : diagonal - first][::-1])
        from_above = np.vecdot(carried[span, : stop - 1][::-1], down[first:stop, : stop - 1])
        exact, step = weights[row, column], steps[first:stop]
        codes[row, column] = chosen = np.rint((exact + from_left + from_above) / step).clip(-limit, limit)
        errors[row, column] = error = exact - chosen * step
        carried[column, row] = error + from_left
    return codes


def _best_steps(weights: Singles, limit: int) -> Singles:
    """For each row, the step with the least squared error: clipping a few weights makes all the others finer."""
    candidates = CLIPS[:, None] * np.maximum(np.abs(weights).max(axis=1), 1) / np.float32(limit)
    losses = []
    for steps in candidates:
        scaled = weights / steps[:, None]
        scaled -= np.rint(scaled).clip(-limit, limit)
        losses.append(np.vecdot(scaled, scaled) * steps**2)
    return np.asarray(np.choose(np.argmin(losses, axis=0), candidates) * np.float32(FEEDBACK_ROOM))
