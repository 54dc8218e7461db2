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
from trinet.model.formats.checkpoint import (
    BITNET_ACTIVATION_LIMIT,
    Checkpoint,
    Ternary,
    require_shape,
    require_trit_codes,
    setting,
    unpack_codes,
)
from trinet.model.formats.gguf_container import I2_S, I2_S_GROUP, GgufContainer, Tensor
from trinet.model.quantise import Floats, to_norm
from trinet.model.rope import rope_frequencies
from trinet.model.text.gguf_tokenizer import gguf_tokenizer
from trinet.model.text.tokenizer import Tokenizer
from trinet.model.types import Gate, Norm, Shape

GATES: dict[str, Gate] = {"llama": "silu", "bitnet": "silu", "bitnet-b1.58": "relu2"}
BITNET_2B_4T = Shape(layers=30, heads=20, kv_heads=5, width=2560, feed_forward=6912, head_size=128, vocabulary=128_256)
"""GGUF does not record the gate, and this squared-ReLU model is also saved as `bitnet`, which otherwise means SiLU."""
MATRICES = {
    "wq": "attn_q",
    "wk": "attn_k",
    "wv": "attn_v",
    "wo": "attn_output",
    "gate": "ffn_gate",
    "up": "ffn_up",
    "down": "ffn_down",
}
SUB_NORMS = {"wo": "attn_sub_norm", "down": "ffn_sub_norm"}
STOP_KEYS = [f"tokenizer.ggml.{role}_token_id" for role in ("eos", "eot", "eom")]


class GgufFile(Checkpoint):
    def __init__(self, path: Path) -> None:
        self._file = GgufContainer(path)
        metadata = self._file.metadata
        architecture = setting(metadata, "general.architecture", str)
        if architecture not in GATES:
            raise InputError(f"the architecture {architecture} is not supported, only {', '.join(GATES)}")
        if setting(metadata, "split.count", int, 1) > 1:
            raise InputError("one part of a split model; join the parts with llama-gguf-split --merge")
        self._bitnet = architecture != "llama"
        self._settings = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
        self.unread = set(self._file.tensors)
        self.shape = self._shape()
        self.gate = "relu2" if self._bitnet and self.shape == BITNET_2B_4T else GATES[architecture]
        self.frequencies = self._frequencies()
        self.context = setting(self._settings, "context_length", int)
        self.activation_limit = BITNET_ACTIVATION_LIMIT if self._bitnet else CONTRACT.activation_limit
        self.start_token = setting(metadata, "tokenizer.ggml.bos_token_id", int, 0)
        self.stop_tokens = tuple(setting(metadata, key, int) for key in STOP_KEYS if key in metadata)
        self.chat_template = setting(metadata, "tokenizer.chat_template", str, "") or None

    def sha256(self) -> str:
        return hashlib.sha256(self._file.data).hexdigest()

    def load_tokenizer(self) -> Tokenizer:
        return gguf_tokenizer(self._file.metadata)

    def embedding(self) -> Floats:
        return self._floats("token_embd.weight", self.shape.vocabulary, self.shape.width)

    def head(self) -> Floats | None:
        if "output.weight" not in self._file.tensors:
            return None
        return self._floats("output.weight", self.shape.vocabulary, self.shape.width)

    def final_norm(self) -> Norm:
        return self._norm("output_norm", self.shape.width)

    def layer_norms(self, layer: int) -> tuple[Norm, Norm]:
        width = self.shape.width
        return self._norm(f"blk.{layer}.attn_norm", width), self._norm(f"blk.{layer}.ffn_norm", width)

    def input_norm(self, layer: int, kind: str) -> Norm | None:
        if self._bitnet and kind in SUB_NORMS:
            return self._norm(f"blk.{layer}.{SUB_NORMS[kind]}", self.shape.matrices()[kind][1])
        return None

    def weights(self, layer: int, kind: str) -> Ternary | Floats:
        stem, shape = f"blk.{layer}.{MATRICES[kind]}", self.shape.matrices()[kind]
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
        """llama.cpp's converter makes neighbours of the two rows of each pair, for Llama only."""
        if self._bitnet or kind not in ("wq", "wk"):
            return weights
        pairs = weights.reshape(-1, self.shape.head_size // 2, 2, weights.shape[1])
        return pairs.swapaxes(1, 2).reshape(weights.shape)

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

    def _norm(self, stem: str, channels: int) -> Norm:
        epsilon = setting(self._settings, "attention.layer_norm_rms_epsilon", float)
        return to_norm(self._floats(f"{stem}.weight", channels), epsilon)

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
