"""A folder as transformers saves it: config.json, safetensors weights, and a tokenizer."""

import json
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from trinet.core.errors import InputError, require_whole
from trinet.core.hashing import file_sha256, json_sha256
from trinet.core.numeric_contract import CONTRACT
from trinet.core.schema import read_settings, setting
from trinet.model.architectures.block import EMBEDDING, HEAD, PROJECTIONS, Architecture, TensorName
from trinet.model.architectures.registry import find_architecture
from trinet.model.formats.stored import (
    BITNET_ACTIVATION_LIMIT,
    StoredModel,
    Ternary,
    gate_named,
    require_shape,
    unpack_codes,
)
from trinet.model.network import Gate, Norm, Shape
from trinet.model.quantise import Floats, absmean_trits, to_norm
from trinet.model.rope import llama3_slowdown, rope_frequencies
from trinet.model.text.first_edition import first_folder_text
from trinet.model.text.folder_text import folder_text

INDEX = "model.safetensors.index.json"
EMBEDDING_TENSOR, HEAD_TENSOR = f"{EMBEDDING.folder}.weight", f"{HEAD.folder}.weight"
FLOAT_TYPES = ("F16", "BF16", "F32")
ADAPTER = "adapter_config.json"
PLAIN_SETTINGS = {
    "input_bits": 8,
    "is_causal": True,
    "per_layer_config": {},
    "transformers_weights": "model.safetensors",
}
"""Any other value of these makes another model."""


class SafetensorsFolder(StoredModel):
    def __init__(self, folder: Path, weights: Path | None = None) -> None:
        """`weights` names the one file that holds them all, where the folder's own choice is not wanted."""
        self._folder = folder
        self.architecture, config = read_config(folder)
        if (folder / ADAPTER).exists():
            raise InputError(f"transformers would apply {ADAPTER}; merge the adapter into the weights, or move it away")
        self.shape = _shape(config)
        self._gate = gate_named(setting(config, "hidden_act", str))
        self.windows = _windows(self.architecture, config, self.shape.layers)
        self.frequencies = _frequencies(config, self.shape.head_size)
        self.context = setting(config, "max_position_embeddings", int, 2048)
        self.epsilon = setting(config, "rms_norm_eps", float)
        self._quantisation = _quantisation(config)
        self.activation_limit = BITNET_ACTIVATION_LIMIT if self._quantisation else CONTRACT.activation_limit
        self.text = folder_text(folder, config, self.shape.vocabulary, self.architecture.tokenizer_class)
        self.first_edition = first_folder_text(folder, config, self.shape.vocabulary)
        listed = {} if weights or (folder / "model.safetensors").is_file() else _index(folder)
        self._files = sorted(set(listed.values())) or [weights or folder / "model.safetensors"]
        self._homes, self._contested = _homes(self._files, listed)
        self._ties = setting(config, "tie_word_embeddings", bool, False)
        self.tied = self._ties and not self._homes.keys() >= {EMBEDDING_TENSOR, HEAD_TENSOR}
        # Old files store RoPE's frequencies, which transformers ignores too.
        self.unread = {name for name in self._homes if not name.endswith("rotary_emb.inv_freq")}

    @property
    def gate(self) -> Gate:
        return self._gate

    def sha256(self) -> str:
        hashes = {"config.json": json_sha256(read_settings(self._folder / "config.json"))}
        hashes |= {INDEX: json_sha256(self._contested)} if self._contested else {}
        return json_sha256(hashes | {path.name: file_sha256(path) for path in self._files})

    def embedding(self) -> Floats:
        """A tied model may be saved under either name."""
        name = HEAD_TENSOR if self.tied and HEAD_TENSOR in self._homes else EMBEDDING_TENSOR
        return self._floats(name, self.shape.vocabulary, self.shape.width)

    def head(self) -> Floats | None:
        """Or under both. If those differ, transformers does not tie them."""
        rows = super().head()
        return None if rows is None or (self._ties and np.array_equal(rows, self.embedding())) else rows

    def input_norm(self, layer: int, kind: str) -> Norm | None:
        if not setting(self._quantisation, "use_rms_norm", bool, False):
            return super().input_norm(layer, kind)
        if self.architecture.sub_norms:
            raise InputError("use_rms_norm is not supported on top of the bitnet architecture's own sub-norms")
        name, columns = f"{self._stem(PROJECTIONS[kind].name, layer)}.rms_norm.weight", self.shape.matrices()[kind][1]
        return to_norm(self._floats(name, columns), setting(self._quantisation, "rms_norm_eps", float, 1e-6))

    def _weights(self, layer: int, kind: str) -> Ternary | Floats:
        name = f"{self._stem(PROJECTIONS[kind].name, layer)}.weight"
        rows, columns = self.shape.matrices()[kind]
        if not self._quantisation:
            if f"{name}_scale" in self._homes:
                raise InputError(f"config.json has no quantization_config to say what {name}_scale means")
            return self._tensor(name, (rows, columns))
        multiplies = self._quantisation["linear_class"] == "autobitlinear"
        if multiplies and self._quantisation["quantization_mode"] == "online":
            return Ternary(*absmean_trits(self._tensor(name, (rows, columns))))
        scale = float(self._tensor(f"{name}_scale", (1,))[0])
        if not (multiplies or scale):
            raise InputError(f"{name}_scale is 0, and bitlinear divides by it")
        packed = self._tensor(name, (-(-rows // 4), columns), ("U8",))
        trits = unpack_codes(name, packed, (0, 2, 4, 6), axis=0).reshape(-1, columns)[:rows]
        return Ternary(trits, scale if multiplies else 1 / scale)

    def _stem(self, name: TensorName, layer: int | None = None) -> str:
        return name.folder if layer is None else f"model.layers.{layer}.{name.folder}"

    def _floats(self, name: str, *shape: int) -> Floats:
        return self._tensor(name, shape)

    def _tensor(self, name: str, shape: tuple[int, ...], types: tuple[str, ...] = FLOAT_TYPES) -> NDArray[Any]:
        if name not in self._homes:
            raise InputError(f"the tensor {name} is missing")
        # Mapping the file anew for each tensor lets go of the pages of the last one.
        file = _open(self._homes[name])
        view = file.get_slice(name)
        if view.get_dtype() not in types:
            raise InputError(f"the tensor {name} is {view.get_dtype()}, not {' or '.join(types)}")
        require_shape(name, tuple(view.get_shape()) or (1,), shape)
        self.unread.discard(name)
        return np.asarray(file.get_tensor(name)).reshape(shape)


def read_config(folder: Path) -> tuple[Architecture, dict[str, Any]]:
    """config.json with its defaults filled in, if it describes a model that can be run."""
    if not (folder / "config.json").is_file():
        raise InputError("safetensors need a config.json beside them; for a GGUF or TC02 model, name the file")
    config = read_settings(folder / "config.json")
    architecture = find_architecture(
        setting(config, "model_type", str), False, setting(config, "architectures", list[str], [])
    )
    _shape(config := architecture.defaults | config)
    if _quantisation(config) and architecture.biased:
        raise InputError(f"the quant_method bitnet is not supported with the biases of {architecture.model_type}")
    for key, plain in PLAIN_SETTINGS.items():
        if config.get(key) not in (None, plain):
            raise InputError(f"the setting {key} is supported only as {json.dumps(plain)}")
    own_class = setting(setting(config, "auto_map", dict, {}), "AutoModelForCausalLM", str, "").rpartition(".")[2]
    if own_class and own_class.lower() != (architecture.model_class or f"{architecture.model_type}ForCausalLM").lower():
        raise InputError(f"auto_map names {own_class:.80}, whose own code may compute something else")
    return architecture, config


def _index(folder: Path) -> dict[str, Path]:
    if not (listed := setting(read_settings(folder / INDEX), "weight_map", dict[str, str], {})):
        raise InputError("no model.safetensors is there; pickled weights (.bin, .pt) are never loaded")
    for name in set(listed.values()):
        if Path(name).name != name or not (folder / name).is_file():
            raise InputError(f"the index names {name}, which is not a file of this folder")
    return {tensor: folder / name for tensor, name in listed.items()}


def _homes(files: list[Path], listed: dict[str, Path]) -> tuple[dict[str, Path], dict[str, str]]:
    """Each tensor's file, and the index's choice for each that several hold."""
    holders = defaultdict(list)
    for file in files:
        for name in _open(file).keys():  # noqa: SIM118
            holders[name].append(file)
    contested = [name for name, found in holders.items() if len(found) > 1]
    for name in contested:
        if listed.get(name) not in holders[name]:
            raise InputError(f"the tensor {name} is in {len(holders[name])} shards, and the index names none of them")
    homes = {name: found[0] for name, found in holders.items()} | {name: listed[name] for name in contested}
    return homes, {name: homes[name].name for name in contested}


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "numpy")
    except SafetensorError as error:
        raise InputError(f"{path.name} is not a whole safetensors file: {error}") from error


def _shape(config: dict[str, Any]) -> Shape:
    heads, width = setting(config, "num_attention_heads", int), setting(config, "hidden_size", int)
    return Shape(
        layers=setting(config, "num_hidden_layers", int),
        heads=heads,
        kv_heads=setting(config, "num_key_value_heads", int, heads),
        width=width,
        feed_forward=setting(config, "intermediate_size", int),
        head_size=setting(config, "head_dim", int, width // max(heads, 1)),
        vocabulary=setting(config, "vocab_size", int),
    ).checked()


def _windows(architecture: Architecture, config: dict[str, Any], layers: int) -> list[int | None]:
    if architecture.windows == "never":
        return [None] * layers
    always = architecture.windows == "always"
    size = config.get("sliding_window") if always or setting(config, "use_sliding_window", bool, False) else None
    first = layers if size is None else 0 if always else setting(config, "max_window_layers", int)
    usual = ["full_attention" if layer < first else "sliding_attention" for layer in range(layers)]
    kinds = setting(config, "layer_types", list[str], usual)
    if len(kinds) != layers or not {"full_attention", "sliding_attention"}.issuperset(kinds):
        raise InputError("layer_types must give full_attention or sliding_attention for each layer")
    return [
        None if kind == "full_attention" else min(require_whole("sliding_window", size, 1), CONTRACT.position_limit)
        for kind in kinds
    ]


def _frequencies(config: dict[str, Any], head_size: int) -> NDArray[np.int64]:
    # transformers 4 wrote rope_theta and rope_scaling; version 5 joins them in rope_parameters.
    rope = config | (own := setting(config, "rope_scaling", dict, {}) or setting(config, "rope_parameters", dict, {}))
    if any(isinstance(value, dict) for value in own.values()):
        raise InputError("RoPE's parameters for each type of layer are not supported")
    base = setting(rope, "rope_theta", float)
    if setting(rope, "partial_rotary_factor", float, 1.0) != 1:
        raise InputError("a partial_rotary_factor is not supported")
    match setting(rope, "rope_type", str, setting(rope, "type", str, "default")):
        case "default":
            return rope_frequencies(base, head_size)
        case "linear":
            return rope_frequencies(base, head_size, lambda *_: Decimal(setting(rope, "factor", float)))
        case "llama3":
            factor, low, high = (setting(rope, key, float) for key in ("factor", "low_freq_factor", "high_freq_factor"))
            trained = setting(rope | config, "original_max_position_embeddings", int)
            return rope_frequencies(base, head_size, llama3_slowdown(factor, low, high, trained))
        case other:
            raise InputError(f"the RoPE scaling {other} is not supported, only linear and llama3")


def _quantisation(config: dict[str, Any]) -> dict[str, Any]:
    if not (declared := setting(config, "quantization_config", dict, {})):
        return {}
    quantisation = {"linear_class": "bitlinear", "quantization_mode": "offline"} | declared
    for key, known in (
        ("quant_method", ("bitnet",)),
        ("linear_class", ("bitlinear", "autobitlinear")),
        ("quantization_mode", ("offline", "online")),
    ):
        if (value := setting(quantisation, key, str)) not in known:
            raise InputError(f"the {key} {value} is not supported, only {' and '.join(known)}")
    # With an empty list, transformers rounds the head too.
    if setting(quantisation, "modules_to_not_convert", list, ["lm_head"]) != ["lm_head"]:
        raise InputError('modules_to_not_convert is supported only as ["lm_head"]')
    return quantisation
