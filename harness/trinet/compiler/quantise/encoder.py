"""Turns a float model and its curvature into an integer network with any allocation of planes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.compiler.progress import Step, unseen
from trinet.compiler.quantise.rounding import Roundable
from trinet.compiler.quantise.sensitivity import Curvature
from trinet.compiler.reference.float_pass import Key, Reference
from trinet.compiler.reference.symmetry import (
    READERS,
    Factors,
    by_channel,
    choose_factors,
    column_factors,
    rescaled,
    row_factors,
)
from trinet.core.threads import map_in_order
from trinet.model.network import Layer, Linear, Network, Norm
from trinet.model.quantise import to_bias, to_norm

WEIGHT_BALANCE, INPUT_BALANCE = 0.25, 0.12
WIDEST_FACTOR = 8


class Encoder:
    def __init__(
        self,
        model: Reference,
        curvatures: dict[Key, Curvature],
        template: Network,
        progress: Step = unseen,
    ) -> None:
        """`template` gives the windows and all outside the layers. `curvatures` is emptied, to save memory."""
        factors = _balance(model, curvatures)
        model = rescaled(model, factors)

        def prepare(key: Key) -> Roundable:
            inputs, outputs = curvatures.pop(key)
            columns, rows = column_factors(model.shape, factors, key), row_factors(model.shape, factors, key)
            curvature = Curvature(inputs * columns * columns[:, None], outputs / rows / rows[:, None])
            return Roundable.of(key, model.weights.pop(key), curvature)

        self._template = template
        self._biases = {key: to_bias(bias) for key, bias in model.biases.items()}
        self._norms = [dict[str, Norm]() for _ in template.layers]
        for (layer, role), norm in model.norms.items():
            self._norms[layer][role] = to_norm(norm.gains, norm.epsilon)
        self._rounded: dict[tuple[int, int], Linear] = {}
        self.matrices: list[Roundable] = []
        keys = list(model.weights)
        with closing(map_in_order(prepare, keys)) as prepared:
            for matrix in prepared:
                self.matrices.append(matrix)
                progress(len(self.matrices), len(keys))

    def network(self, planes: Sequence[int], progress: Step = unseen) -> Network:
        """Only matrices that have not had this many planes before are rounded."""
        missing = [choice for choice in enumerate(planes) if choice not in self._rounded]
        for done, (index, count) in enumerate(missing, 1):
            matrix = self.matrices[index]
            self._rounded[index, count] = replace(matrix.rounded(count), bias=self._biases.get(matrix.key))
            progress(done, len(missing))
        layers = [
            Layer(norms, {}, layer.window) for norms, layer in zip(self._norms, self._template.layers, strict=True)
        ]
        for choice in enumerate(planes):
            linear = self._rounded[choice]
            layers[linear.matrix.layer].linears[linear.matrix.kind] = linear
        return replace(self._template, layers=layers)


def _balance(model: Reference, curvatures: dict[Key, Curvature]) -> Factors:
    """Evens out each channel's weights against its activations, since the rotation gives all channels one error."""

    def choose(layer: int, place: str) -> NDArray[Any]:
        keys = [(layer, kind) for kind in READERS[place]]
        weights = np.sum([np.diag(curvatures[key].outputs) @ np.square(model.weights[key]) for key in keys], axis=0)
        inputs = np.sum([np.diag(curvatures[key].inputs) * np.trace(curvatures[key].outputs) for key in keys], axis=0)
        weights, inputs = (_relative(by_channel(model.shape, place, values)) for values in (weights, inputs))
        return np.asarray((weights**WEIGHT_BALANCE / inputs**INPUT_BALANCE).clip(1 / WIDEST_FACTOR, WIDEST_FACTOR))

    return choose_factors(model.shape, choose)


def _relative(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values / (values.mean() or 1) + 1e-6)
