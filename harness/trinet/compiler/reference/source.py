"""Opens the float model that is to be compiled."""

from os import PathLike

import numpy as np

from trinet.compiler.reference.float_pass import Reference
from trinet.core.errors import InputError
from trinet.model.architectures.block import HEAD_NORMS, SUBLAYERS
from trinet.model.formats import COMPILED_MANIFEST
from trinet.model.formats.stored import build_model, round_model
from trinet.model.load import locate, naming, open_stored
from trinet.model.network import Network
from trinet.model.types import Model

GAIN_TOLERANCE = 1 / 256
"""How much of a matrix's output the rounding of its norm's gains may move."""


def open_source(source: str | PathLike[str]) -> tuple[Reference, Model]:
    """Its floats, and the same model rounded to one plane, which has everything that is not a block matrix."""
    with naming(source):
        path, name = locate(source)
        if (path / COMPILED_MANIFEST).exists() or path.suffix == ".tc02":
            raise InputError("it is in planes already; give the float model")
        stored = open_stored(path)
        reference, model = Reference.of(stored), build_model(stored, name, round_model(stored, planes=1))
        _require_faithful_gains(reference, model.network)
        return reference, model


def _require_faithful_gains(reference: Reference, network: Network) -> None:
    """The reference shares the network's rounded gains, so no metric would see what their rounding lost."""
    readers = [("the head", network.final_norm, reference.head)]
    for index, layer in enumerate(network.layers):
        for role, kinds, _, _ in SUBLAYERS:
            readers += [(f"{index}.{kind}", layer.norms[role], reference.weights[index, kind]) for kind in kinds]
        if heads := [layer.norms[role] for role in HEAD_NORMS.values() if role in layer.norms]:
            # In a score, each of the two norms' gains multiplies the other's.
            others = (norm.weights.multipliers[None].astype(np.float32) for norm in reversed(heads))
            readers += [(f"attention {index}", *pair) for pair in zip(heads, others, strict=True)]
    for name, norm, weights in readers:
        sizes, gains = np.sqrt(np.einsum("ij,ij->j", weights, weights)), norm.weights.multipliers
        if gains.any() and np.linalg.norm(sizes) / 2 > GAIN_TOLERANCE * np.linalg.norm(sizes * gains):
            raise InputError(f"the gains of the norm before {name} span too wide a range; fold them into its weights")
