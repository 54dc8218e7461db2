"""Changes of scale that leave a model's function as it is, and the one member of each family that is compiled."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.compiler.reference.float_pass import Key, Reference, Singles
from trinet.model.architectures.block import ATTENTION, SUBLAYERS
from trinet.model.network import Shape

READERS = {
    place: kinds for each in SUBLAYERS for place, kinds in ((each.norm, each.readers), (each.carrier, (each.writer,)))
}
"""The norms and matrices whose output channels can be rescaled, and the matrices that read each."""
CARRIERS = {sublayer.carrier: sublayer.norm for sublayer in SUBLAYERS}

Factors = dict[Key, Singles]
"""By layer and place: what each channel is multiplied by. Its readers' columns are divided by the same."""


def choose_factors(shape: Shape, choose: Callable[[int, str], NDArray[Any]]) -> Factors:
    return {
        (layer, place): choose(layer, place).astype(np.float32) for layer in range(shape.layers) for place in READERS
    }


def column_factors(shape: Shape, factors: Factors, key: Key) -> Singles:
    layer, kind = key
    place = next(place for place, kinds in READERS.items() if kind in kinds)
    if place != ATTENTION.carrier:
        return factors[layer, place]
    # Every query head of a group reads the same value channels.
    return factors[layer, place].reshape(shape.kv_heads, -1).repeat(shape.heads // shape.kv_heads, axis=0).ravel()


def row_factors(shape: Shape, factors: Factors, key: Key) -> Singles:
    return factors.get(key, np.ones(shape.matrices()[key[1]][0], np.float32))


def by_channel(shape: Shape, place: str, columns: NDArray[Any]) -> NDArray[Any]:
    """Sums a figure for each of a reader's columns into one for each channel of `place`."""
    shared = place == ATTENTION.carrier
    return columns.reshape(shape.kv_heads, -1, shape.head_size).sum(1).ravel() if shared else columns


def rescaled(model: Reference, factors: Factors) -> Reference:
    shape = model.shape
    weights = {
        key: matrix * row_factors(shape, factors, key)[:, None] / column_factors(shape, factors, key)
        for key, matrix in model.weights.items()
    }
    norms = {key: replace(norm, gains=norm.gains * factors.get(key, 1)) for key, norm in model.norms.items()}
    biases = {key: bias * row_factors(shape, factors, key) for key, bias in model.biases.items()}
    return replace(model, weights=weights, norms=norms, biases=biases)


def canonical(model: Reference) -> Reference:
    """Norms' gains become 1, and the rows of `wv` and `up` get length 1 with their biases. Dead channels stay."""

    def choose(layer: int, place: str) -> NDArray[Any]:
        sizes = model.norms[layer, CARRIERS.get(place, place)].gains
        if place in CARRIERS:
            sizes = np.linalg.norm(model.weights[layer, place] * sizes, axis=1)
            sizes = np.hypot(sizes, model.biases.get((layer, place), 0))
        return np.asarray(1 / np.where(sizes == 0, 1, sizes))

    return rescaled(model, choose_factors(model.shape, choose))


def disguised(model: Reference, seed: int, octaves: int = 3) -> Reference:
    """Exactly the same function with other weights: each channel is scaled by a random power of two."""
    random, shape = np.random.default_rng(seed), model.shape
    sizes = {place: shape.matrices()[place][0] if place in CARRIERS else shape.width for place in READERS}
    return rescaled(
        model, choose_factors(shape, lambda _, place: 2.0 ** random.integers(-octaves, octaves + 1, sizes[place]))
    )
