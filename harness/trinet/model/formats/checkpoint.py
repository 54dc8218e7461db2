"""What GGUF and safetensors readers have in common, and how it becomes a model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Bytes, Trits
from trinet.model.quantise import Floats, find_trits, planar_linear, ternary_linear, to_token_rows
from trinet.model.text.tokenizer import Tokenizer
from trinet.model.types import Gate, InputQuantiser, Layer, Linear, Model, Network, Norm, Shape

Setting = TypeVar("Setting")

BITNET_ACTIVATION_LIMIT = 127


class Ternary(NamedTuple):
    trits: Trits
    gains: Floats | float


class Checkpoint(ABC):
    """A Llama-like decoder's tensors, read one at a time. Rows are in the order that pairs j with j + head_size/2."""

    shape: Shape
    gate: Gate
    frequencies: NDArray[np.int64]
    context: int
    activation_limit: int
    """For ternary matrices: what the model was trained with, or else all that a node takes."""
    start_token: int
    stop_tokens: tuple[int, ...]
    chat_template: str | None
    unread: set[str]

    @abstractmethod
    def sha256(self) -> str: ...

    @abstractmethod
    def load_tokenizer(self) -> Tokenizer: ...

    @abstractmethod
    def embedding(self) -> Floats: ...

    @abstractmethod
    def head(self) -> Floats | None:
        """None where the embedding is the head."""

    @abstractmethod
    def final_norm(self) -> Norm: ...

    @abstractmethod
    def layer_norms(self, layer: int) -> tuple[Norm, Norm]:
        """Before attention, and before the feed-forward."""

    @abstractmethod
    def input_norm(self, layer: int, kind: str) -> Norm | None:
        """A further norm, just before one matrix."""

    @abstractmethod
    def weights(self, layer: int, kind: str) -> Ternary | Floats: ...


def build_model(checkpoint: Checkpoint, name: str, planes: int) -> Model:
    """Ternary matrices are kept as they are. Every other one is rotated and rounded to `planes` planes."""
    shape = checkpoint.shape
    embedding = to_token_rows(checkpoint.embedding())
    layers, any_rounded = [], False
    for index in range(shape.layers):
        layers.append(layer := Layer(*checkpoint.layer_norms(index), {}))
        for kind in shape.matrices():
            layer.linears[kind], rounded = _linear(checkpoint, index, kind, planes)
            any_rounded |= rounded
    head = embedding if (rows := checkpoint.head()) is None else to_token_rows(rows)
    network = Network(shape, checkpoint.gate, checkpoint.frequencies, embedding, layers, checkpoint.final_norm(), head)
    if checkpoint.unread:
        raise InputError(f"the tensor {min(checkpoint.unread)} has no place in a supported architecture")
    return Model(
        name,
        checkpoint.sha256(),
        network,
        min(checkpoint.context, CONTRACT.position_limit),
        checkpoint.load_tokenizer,
        checkpoint.start_token,
        tuple(token for token in checkpoint.stop_tokens if 0 <= token < shape.vocabulary),
        checkpoint.chat_template,
        rounded_to=planes if any_rounded else None,
    )


def setting(settings: Mapping[str, Any], key: str, kind: type[Setting], default: Setting | None = None) -> Setting:
    """One value of a model's metadata, checked for its type. Without a default, it is required."""
    value = default if settings.get(key) is None else settings[key]
    if value is None:
        raise InputError(f"the setting {key} is missing")
    if kind is float and type(value) is int and value.bit_length() < 64:
        value = float(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"the setting {key} is {value!r:.40}, not a valid {kind.__name__}")
    return value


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


def _linear(checkpoint: Checkpoint, layer: int, kind: str, planes: int) -> tuple[Linear, bool]:
    """The matrix, and whether it had to be rounded."""
    norm, weights = checkpoint.input_norm(layer, kind), checkpoint.weights(layer, kind)
    if not isinstance(weights, Ternary):
        if (found := find_trits(weights)) is None:
            rotation = math.gcd(weights.shape[1], CONTRACT.rotation_limit)
            return planar_linear(
                layer, kind, weights, planes, InputQuantiser(CONTRACT.activation_limit, rotation, norm)
            ), True
        weights = Ternary(*found)
    return ternary_linear(layer, kind, *weights, InputQuantiser(checkpoint.activation_limit, norm=norm)), False
