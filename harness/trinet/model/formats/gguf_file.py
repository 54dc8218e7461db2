"""A GGUF model, as llama.cpp or bitnet.cpp writes it."""

import hashlib
from decimal import Decimal
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.core.schema import setting
from trinet.model.architectures.block import PROJECTIONS, TURNED_BY_ROPE, TensorName
from trinet.model.architectures.registry import find_architecture
from trinet.model.formats.gguf_container import I2_S, I2_S_GROUP, GgufContainer, Tensor
from trinet.model.formats.stored import (
    BITNET_ACTIVATION_LIMIT,
    StoredModel,
    Ternary,
    require_shape,
    require_trit_codes,
    unpack_codes,
)
from trinet.model.network import Shape
from trinet.model.quantise import Floats
from trinet.model.rope import rope_frequencies
from trinet.model.text.first_edition import first_gguf_text
from trinet.model.text.gguf_text import gguf_text

BITNET_2B_4T = Shape(layers=30, heads=20, kv_heads=5, width=2560, feed_forward=6912, head_size=128, vocabulary=128_256)
"""GGUF does not record the gate, and this squared-ReLU model is also saved as `bitnet`, which otherwise means SiLU."""


class GgufFile(StoredModel):
    def __init__(self, path: Path) -> None:
        self._file = GgufContainer(path)
        metadata = self._file.metadata
        architecture = setting(metadata, "general.architecture", str)
        self.architecture = find_architecture(architecture, in_gguf=True)
        if setting(metadata, "split.count", int, 1) > 1:
            raise InputError("one part of a split model; join the parts with llama-gguf-split --merge")
        self._settings = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
        self.unread = set(self._file.tensors)
        self.shape = self._shape()
        self.tied = "output.weight" not in self._file.tensors
        self.epsilon = setting(self._settings, "attention.layer_norm_rms_epsilon", float)
        int8 = self.architecture.int8_activations
        self.gate = "relu2" if architecture == "bitnet-b1.58" or (int8 and self.shape == BITNET_2B_4T) else "silu"
        self.frequencies = self._frequencies()
        self.context = setting(self._settings, "context_length", int)
        self.activation_limit = BITNET_ACTIVATION_LIMIT if int8 else CONTRACT.activation_limit
        self.text = gguf_text(metadata, self.shape.vocabulary)
        self.first_edition = first_gguf_text(metadata, self.shape.vocabulary)

    def sha256(self) -> str:
        return hashlib.sha256(self._file.data).hexdigest()

    def weights(self, layer: int, kind: str) -> Ternary | Floats:
        stem, shape = self._stem(PROJECTIONS[kind].name, layer), self.shape.matrices()[kind]
        name = f"{stem}.weight"
        scale = float(self._floats(f"{stem}.scale", 1)[0]) if f"{stem}.scale" in self._file.tensors else 1.0
        if self._tensor(name).type != I2_S:
            return self._in_rope_order(kind, self._floats(name, *shape) * np.float32(scale))
        tensor = self._tensor(name)
        require_shape(name, tensor.shape, shape)
        groups, gain = tensor.data[:-4].reshape(-1, I2_S_GROUP // 4), float(tensor.data[-4:].view("<f4")[0])
        trits = unpack_codes(name, groups, (6, 4, 2, 0), axis=1).reshape(shape)
        return Ternary(self._in_rope_order(kind, trits), gain * scale)

    def _in_rope_order(self, kind: str, weights: NDArray[Any]) -> NDArray[Any]:
        if not (self.architecture.gguf_interleaves_rope and kind in TURNED_BY_ROPE):
            return weights
        pairs = weights.reshape(-1, self.shape.head_size // 2, 2, weights.shape[1])
        return pairs.swapaxes(1, 2).reshape(weights.shape)

    def _stem(self, name: TensorName, layer: int | None = None) -> str:
        return name.gguf if layer is None else f"blk.{layer}.{name.gguf}"

    def _tensor(self, name: str) -> Tensor:
        if name not in self._file.tensors:
            raise InputError(f"the tensor {name} is missing")
        self.unread.discard(name)
        return self._file.tensors[name]

    def _floats(self, name: str, *shape: int) -> Floats:
        tensor = self._tensor(name)
        require_shape(name, tensor.shape, shape)
        try:
            kind = gguf.GGMLQuantizationType(tensor.type)
            if kind == gguf.GGMLQuantizationType.TQ2_0:
                require_trit_codes(name, tensor.data.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])[:, :-2])
            return np.asarray(gguf.dequantize(tensor.data.reshape(*shape[:-1], -1), kind))
        except (NotImplementedError, ValueError) as error:
            raise InputError(f"the tensor {name} has type {tensor.type}, which is not supported for it") from error

    def _shape(self) -> Shape:
        settings = self._settings
        heads, width = setting(settings, "attention.head_count", int), setting(settings, "embedding_length", int)
        return Shape(
            layers=setting(settings, "block_count", int),
            heads=heads,
            kv_heads=setting(settings, "attention.head_count_kv", int, heads),
            width=width,
            feed_forward=setting(settings, "feed_forward_length", int),
            head_size=setting(settings, "attention.key_length", int, width // max(heads, 1)),
            vocabulary=self._tensor("token_embd.weight").shape[0],
        ).checked()

    def _frequencies(self) -> NDArray[np.int64]:
        settings, head_size = self._settings, self.shape.head_size
        if setting(settings, "rope.dimension_count", int, head_size) != head_size:
            raise InputError("RoPE over part of a head is not supported")
        if (scaling := setting(settings, "rope.scaling.type", str, "linear")) not in ("none", "linear"):
            raise InputError(f"the RoPE scaling {scaling} is not supported, only linear")
        declared = setting(settings, "rope.scaling.factor", float, setting(settings, "rope.scale_linear", float, 0.0))
        divisors = np.full(head_size // 2, declared if declared and scaling == "linear" else 1.0)
        if "rope_freqs.weight" in self._file.tensors:
            divisors *= self._floats("rope_freqs.weight", head_size // 2)
        base = setting(settings, "rope.freq_base", float, 1e4)
        return rope_frequencies(base, head_size, lambda pair, _: Decimal(divisors[pair]))
