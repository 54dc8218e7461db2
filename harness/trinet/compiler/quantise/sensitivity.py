"""How much an error in each weight moves the model's predictions.

An error E in a matrix adds about `trace(outputs @ E @ inputs @ E.T) / 2` to the mean KL. The two factors are the
Kronecker approximation of the matrix's Fisher information, which one backward pass gives for all matrices at once.
"""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import ssyrk

from trinet.compiler.progress import Step, unseen
from trinet.compiler.reference.float_pass import Key, Reference, Singles, Taps, Tokens, batches, softmax
from trinet.core.threads import map_in_order


class Curvature(NamedTuple):
    inputs: Singles
    outputs: Singles


def measure_curvature(model: Reference, sequences: Sequence[Tokens], progress: Step = unseen) -> dict[Key, Curvature]:
    def tap(numbered: tuple[int, list[Tokens]]) -> Taps:
        random = np.random.default_rng(numbered[0])

        def loss_gradient(logits: Singles) -> Singles:
            # Random signs on the roots of the probabilities have the covariance of drawn labels, without their tails.
            shares = softmax(logits)
            noise = np.sqrt(shares) * (2 * random.integers(2, size=shares.shape, dtype=np.int8) - 1)
            return np.asarray(noise - shares * noise.sum(-1, keepdims=True), np.float32)

        return model.taps(numbered[1], loss_gradient)

    sums = {
        key: Curvature(*(np.zeros((size, size), np.float32, order="F") for size in matrix.shape[::-1]))
        for key, matrix in model.weights.items()
    }
    runs, done, total = list(batches(sequences, len)), 0, sum(map(len, sequences))
    with closing(map_in_order(tap, list(enumerate(runs)))) as tapped:
        for batch, taps in zip(runs, tapped, strict=True):
            while taps:
                key, (inputs, gradients) = taps.popitem()
                for into, values, other in zip(sums[key], (inputs, gradients), (gradients, inputs), strict=True):
                    ssyrk(1, (values * np.linalg.norm(other, axis=1, keepdims=True)).T, 1, into, overwrite_c=True)
            done += sum(map(len, batch))
            progress(done, total)
    for inputs, outputs in sums.values():
        for upper, divisor in ((inputs, np.trace(inputs) or 1), (outputs, total)):
            upper += np.triu(upper, 1).T
            upper /= divisor
    return sums
