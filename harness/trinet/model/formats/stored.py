"""What GGUF and safetensors readers have in common, and how it becomes a model."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.matrix import Matrix, PackedMatrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.packing import pack
from trinet.core.trits import Bytes, Trits
from trinet.model.architectures.block import (
    EMBEDDING,
    FINAL_NORM,
    HEAD,
    HEAD_NORMS,
    NORMS,
    PROJECTIONS,
    TURNED_BY_ROPE,
    Architecture,
    TensorName,
)
from trinet.model.head_balance import balancing_factors
from trinet.model.network import Gate, InputQuantiser, Layer, Linear, Network, Norm, Shape, TokenRows
from trinet.model.quantise import Floats, find_trits, planar_linear, ternary_linear, to_bias, to_norm, to_token_rows
from trinet.model.text.rules import TextRules
from trinet.model.types import Model

BITNET_ACTIVATION_LIMIT = 127


class Ternary(NamedTuple):
    trits: Trits
    gains: Floats | float


class StoredModel(ABC):
    """A Llama-like decoder's tensors, read one at a time. Rows are in the order that pairs j with j + head_size/2."""

    architecture: Architecture
    shape: Shape
    tied: bool
    """Whether the embedding is the head."""
    epsilon: float
    frequencies: NDArray[np.int64]
    context: int
    activation_limit: int
    """For ternary matrices: what the model was trained with, or else all that a node takes."""
    text: TextRules
    first_edition: TextRules
    unread: set[str]
    windows: list[int | None]
    """Each layer's."""

    @property
    @abstractmethod
    def gate(self) -> Gate: ...

    @abstractmethod
    def sha256(self) -> str: ...

    @abstractmethod
    def _weights(self, layer: int, kind: str) -> Ternary | Floats: ...

    @abstractmethod
    def _stem(self, name: TensorName, layer: int | None = None) -> str: ...

    @abstractmethod
    def _floats(self, name: str, *shape: int) -> Floats: ...

    def embedding(self) -> Floats:
        return self._floats(f"{self._stem(EMBEDDING)}.weight", self.shape.vocabulary, self.shape.width)

    def head(self) -> Floats | None:
        return (
            None if self.tied else self._floats(f"{self._stem(HEAD)}.weight", self.shape.vocabulary, self.shape.width)
        )

    def final_norm(self) -> Norm:
        return self._norm(FINAL_NORM, None, self.shape.width)

    def layer_norms(self, layer: int) -> dict[str, Norm]:
        norms = {role: self._norm(name, layer, self.shape.width) for role, name in NORMS.items()}
        names = {kind: f"{self._stem(name, layer)}.weight" for kind, name in self.architecture.head_norms.items()}
        if gains := {kind: self._floats(name, self.shape.head_size) for kind, name in names.items()}:
            for kind, factors in balancing_factors(self.shape, gains["wq"], gains["wk"]).items():
                norms[HEAD_NORMS[kind]] = to_norm(gains[kind] * factors, self.epsilon)
        return norms

    def weights(self, layer: int, kind: str) -> Ternary | Floats:
        found = self._weights(layer, kind)
        if (factors := self._row_factors(layer, kind)) is None:
            return found
        if isinstance(found, Ternary):
            return Ternary(found.trits, found.gains * factors)
        return found.astype(np.float32) * factors[:, None].astype(np.float32)

    def bias(self, layer: int, kind: str) -> Floats | None:
        if kind not in self.architecture.biased:
            return None
        factors = self._row_factors(layer, kind)
        return self._bias(layer, kind).astype(np.float64) * (1 if factors is None else factors)

    def input_norm(self, layer: int, kind: str) -> Norm | None:
        """A further norm, just before one matrix."""
        name = self.architecture.sub_norms.get(kind)
        return name and self._norm(name, layer, self.shape.matrices()[kind][1])

    def _bias(self, layer: int, kind: str) -> Floats:
        return self._floats(f"{self._stem(PROJECTIONS[kind].name, layer)}.bias", self.shape.matrices()[kind][0])

    def _row_factors(self, layer: int, kind: str) -> Floats | None:
        if kind not in TURNED_BY_ROPE or kind not in self.architecture.biased:
            return None
        return balancing_factors(self.shape, self._bias(layer, "wq"), self._bias(layer, "wk"))[kind]

    def _norm(self, name: TensorName, layer: int | None, channels: int) -> Norm:
        return to_norm(self._floats(f"{self._stem(name, layer)}.weight", channels), self.epsilon)


class Rounded(NamedTuple):
    """All that it takes reading every tensor to know."""

    network: Network
    sha256: str
    planes: int | None
    """Those to which float matrices were rounded, if there were any."""


def round_model(stored: StoredModel, planes: int, packed: bool = False) -> Rounded:
    """Ternary matrices are kept as they are. Every other one is rotated and rounded to `planes` planes."""

    def token_rows(weights: Floats) -> TokenRows:
        rows = to_token_rows(weights)
        return replace(rows, codes=pack(rows.codes[:], hashed=True)) if packed else rows

    shape, embedding, layers, any_rounded = stored.shape, token_rows(stored.embedding()), [], False
    for index in range(shape.layers):
        layers.append(layer := Layer(stored.layer_norms(index), {}, stored.windows[index]))
        for kind in shape.matrices():
            linear, rounded = _linear(stored, index, kind, planes)
            if (bias := stored.bias(index, kind)) is not None:
                linear = replace(linear, bias=to_bias(bias))
            layer.linears[kind] = replace(linear, matrix=PackedMatrix(linear.matrix)) if packed else linear
            any_rounded |= rounded
    head = embedding if (rows := stored.head()) is None else token_rows(rows)
    network = Network(shape, stored.gate, stored.frequencies, embedding, layers, stored.final_norm(), head)
    if stored.unread:
        raise InputError(f"the tensor {min(stored.unread)} has no place in a supported architecture")
    return Rounded(network, stored.sha256(), planes if any_rounded else None)


def read_matrix(stored: StoredModel, layer: int, kind: str, planes: int) -> Matrix:
    return _linear(stored, layer, kind, planes)[0].matrix


def build_model(stored: StoredModel, name: str, rounded: Rounded) -> Model:
    return Model(
        name,
        rounded.sha256,
        rounded.network,
        min(stored.context, CONTRACT.position_limit),
        *stored.text,
        first_edition=stored.first_edition,
        rounded_to=rounded.planes,
    )


def gate_named(activation: str) -> Gate:
    gates: dict[str, Gate] = {"silu": "silu", "relu2": "relu2"}
    if activation not in gates:
        raise InputError(f"the activation {activation:.80} is not supported, only {' and '.join(gates)}")
    return gates[activation]


def require_shape(name: str, found: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if found != expected:
        raise InputError(f"the tensor {name} has shape {found}, where the model's settings give {expected}")


def require_trit_codes(name: str, packed: Bytes) -> None:
    """Two bits hold a weight plus one, so both may not be set."""
    if (packed & (packed >> 1) & 0b01010101).any():
        raise InputError(f"the tensor {name} holds the code 3, which is no ternary weight")


def unpack_codes(name: str, packed: Bytes, shifts: tuple[int, ...], axis: int) -> Trits:
    """The four trits of each byte, along a new `axis`."""
    require_trit_codes(name, packed)
    return np.stack([(packed >> shift) & 3 for shift in shifts], axis).view(np.int8) - np.int8(1)


def _linear(stored: StoredModel, layer: int, kind: str, planes: int) -> tuple[Linear, bool]:
    """The matrix, and whether it had to be rounded."""
    norm, weights = stored.input_norm(layer, kind), stored.weights(layer, kind)
    if not isinstance(weights, Ternary):
        if (found := find_trits(weights)) is None:
            rotation = math.gcd(weights.shape[1], CONTRACT.rotation_limit)
            return planar_linear(
                layer, kind, weights, planes, InputQuantiser(CONTRACT.activation_limit, rotation, norm)
            ), True
        weights = Ternary(*found)
    return ternary_linear(layer, kind, *weights, InputQuantiser(stored.activation_limit, norm=norm)), False
