"""A GGUF model, as llama.cpp or bitnet.cpp writes it."""

import hashlib
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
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
from trinet.model.formats.gguf_container import I2_S, GgufContainer, Tensor
from trinet.model.formats.i2_s import find_layout, unpack_i2_s
from trinet.model.formats.options import GgufOptions, Layout
from trinet.model.formats.stored import (
    BITNET_ACTIVATION_LIMIT,
    StoredModel,
    Ternary,
    gate_named,
    require_shape,
    require_trit_codes,
)
from trinet.model.network import Gate, Shape
from trinet.model.quantise import Floats
from trinet.model.rope import rope_frequencies
from trinet.model.text.first_edition import first_gguf_text
from trinet.model.text.gguf_text import BITNET_PLACEHOLDER, LLAMA3_MARKS, gguf_text

BITNET_2B_4T = Shape(layers=30, heads=20, kv_heads=5, width=2560, feed_forward=6912, head_size=128, vocabulary=128_256)
X86_PUBLISHERS = "microsoft", "tiiuae"
PLAIN_SETTINGS = {"attention.causal": True, "rope.scaling.attn_factor": 1, "expert_count": 0}
"""llama.cpp reads these for every architecture, and the pass has only these values."""


class GgufFile(StoredModel):
    def __init__(self, path: Path, options: GgufOptions) -> None:
        self._file, self._options = GgufContainer(path), options
        metadata = self._file.metadata
        architecture = setting(metadata, "general.architecture", str)
        self.architecture = find_architecture(architecture, in_gguf=True)
        if setting(metadata, "split.count", int, 1) > 1:
            raise InputError("one part of a split model; join the parts with llama-gguf-split --merge")
        self._settings = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
        for key, plain in PLAIN_SETTINGS.items():
            if self._settings.get(key, plain) != plain:
                raise InputError(f"the setting {key} is supported only as {plain}")
        if options.gate and not self.architecture.sub_norms:
            raise InputError(f"--gate is for BitNet, and the gate of {architecture} is always SiLU")
        if options.i2s_layout and not any(tensor.type == I2_S for tensor in self._file.tensors.values()):
            raise InputError("--i2s-layout is for I2_S tensors, and this file has none")
        self.unread = set(self._file.tensors)
        self.shape = self._shape()
        self.tied = "output.weight" not in self._file.tensors
        self.epsilon = setting(self._settings, "attention.layer_norm_rms_epsilon", float)
        int8 = self.architecture.int8_activations
        self.windows = [None] * self.shape.layers
        self.frequencies = self._frequencies()
        self.context = setting(self._settings, "context_length", int)
        self.activation_limit = BITNET_ACTIVATION_LIMIT if int8 else CONTRACT.activation_limit
        self.text = gguf_text(metadata, self.shape.vocabulary)
        self.first_edition = first_gguf_text(metadata, self.shape.vocabulary)

    @property
    def gate(self) -> Gate:
        """BitNet has two published lines, with a gate each, and a file's architecture may stand for either."""
        settings, name = self._settings, self._settings["general.architecture"]
        if not self.architecture.sub_norms or self._options.gate:
            return self._options.gate or "silu"
        if stated := setting(settings, "hidden_activation", str, ""):
            return gate_named(stated)
        base, tokens = settings.get("rope.freq_base", 1e4), setting(settings, "tokenizer.ggml.tokens", list[str], [])
        is_2b4t_line = self._is_from_microsofts_converter or (base == 5e5 and LLAMA3_MARKS.issubset(tokens))
        if name == "bitnet-25" or self.shape == BITNET_2B_4T or is_2b4t_line:
            return "relu2"
        is_1bitllm_line = base == 1e4 and settings.get("tokenizer.ggml.model") == "llama"
        if name == "bitnet" or is_1bitllm_line:
            return "silu"
        raise InputError("it does not record its gate, and is of no known line: give --gate relu2 or --gate silu")

    def sha256(self) -> str:
        return hashlib.sha256(self._file.data).hexdigest()

    def _weights(self, layer: int, kind: str) -> Ternary | Floats:
        stem, shape = self._stem(PROJECTIONS[kind].name, layer), self.shape.matrices()[kind]
        name = f"{stem}.weight"
        scale = float(self._floats(f"{stem}.scale", 1)[0]) if f"{stem}.scale" in self._file.tensors else 1.0
        if (tensor := self._matrix(layer, kind)).type != I2_S:
            return self._in_rope_order(kind, self._floats(name, *shape) * np.float32(scale))
        trits, gain = unpack_i2_s(name, tensor, self._layout), float(tensor.data[-4:].view("<f4")[0])
        return Ternary(self._in_rope_order(kind, trits), gain * scale)

    @property
    def _is_from_microsofts_converter(self) -> bool:
        return BITNET_PLACEHOLDER in setting(self._settings, "tokenizer.chat_template", str, "")

    @cached_property
    def _layout(self) -> Layout:
        options = self._options
        if layout := options.i2s_layout or find_layout(self._packed_feed_forwards()):
            if layout == "rows" and any(rows % 4 for rows, _ in self.shape.matrices().values()):
                raise InputError("the layout rows needs a multiple of four rows in every matrix")
            return layout
        is_published_2b4t = self._is_from_microsofts_converter and self._settings.get("general.name") == "bitnet2b"
        if is_published_2b4t or options.publisher.lower() in X86_PUBLISHERS:
            return "x86"
        raise InputError(
            "its weights do not show which layout its I2_S tensors have: give --i2s-layout x86 (the converter's, and "
            "llama-quantize's on x86), arm, or rows (an x86 build without ACT_PARALLEL)"
        )

    def _packed_feed_forwards(self) -> Iterator[tuple[Tensor, Tensor]]:
        for layer in range(self.shape.layers):
            up, down = (self._matrix(layer, kind) for kind in ("up", "down"))
            if up.type == down.type == I2_S:
                yield up, down

    def _matrix(self, layer: int, kind: str) -> Tensor:
        tensor = self._tensor(name := f"{self._stem(PROJECTIONS[kind].name, layer)}.weight")
        require_shape(name, tensor.shape, self.shape.matrices()[kind])
        return tensor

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
