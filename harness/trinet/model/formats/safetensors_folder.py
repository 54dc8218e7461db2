"""A folder as transformers saves it: config.json, safetensors weights, and a tokenizer."""

import hashlib
import json
from decimal import Decimal
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.numeric_contract import CONTRACT, json_sha256
from trinet.model.formats.checkpoint import (
    BITNET_ACTIVATION_LIMIT,
    Checkpoint,
    Ternary,
    require_shape,
    setting,
    unpack_codes,
)
from trinet.model.quantise import Floats, absmean_trits, to_norm
from trinet.model.rope import llama3_slowdown, rope_frequencies
from trinet.model.text.tokenizer import Tokenizer, read_tokenizer
from trinet.model.types import Gate, Norm, Shape

LARGEST_SETTINGS = 16 << 20
FLOAT_TYPES = ("F16", "BF16", "F32")
GATES: dict[str, Gate] = {"silu": "silu", "relu2": "relu2"}
# What transformers assumes for a key that config.json leaves out.
DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "bos_token_id": 1, "eos_token_id": 2},
    "bitnet": {
        "hidden_act": "relu2",
        "rms_norm_eps": 1e-5,
        "rope_theta": 5e5,
        "bos_token_id": 128_000,
        "eos_token_id": 128_001,
    },
}
MODULES = {
    "wq": "self_attn.q_proj",
    "wk": "self_attn.k_proj",
    "wv": "self_attn.v_proj",
    "wo": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}
SUB_NORMS = {"wo": "self_attn.attn_sub_norm", "down": "mlp.ffn_sub_norm"}


class SafetensorsFolder(Checkpoint):
    def __init__(self, folder: Path, weights: Path | None = None) -> None:
        """`weights` names the one file that holds them all, where the folder's own choice is not wanted."""
        self._folder = folder
        config = read_config(folder)
        self._architecture = config["model_type"]
        self.shape = _shape(config)
        if (activation := setting(config, "hidden_act", str)) not in GATES:
            raise InputError(f"the activation {activation} is not supported, only {' and '.join(GATES)}")
        self.gate = GATES[activation]
        self.frequencies = _frequencies(config, self.shape.head_size)
        self.context = setting(config, "max_position_embeddings", int, 2048)
        self._epsilon = setting(config, "rms_norm_eps", float)
        self._tied = setting(config, "tie_word_embeddings", bool, False)
        self._quantisation = _quantisation(config)
        self.activation_limit = BITNET_ACTIVATION_LIMIT if self._quantisation else CONTRACT.activation_limit
        self.start_token = setting(config, "bos_token_id", int, 0)
        self.stop_tokens = _stop_tokens(_settings(self._folder, "generation_config.json")) or _stop_tokens(config)
        self.chat_template = self._chat_template()
        self._files = [weights] if weights else self._weight_files()
        self._homes = {name: file for file in self._files for name in _open(file).keys()}  # noqa: SIM118
        # Old checkpoints store RoPE's frequencies, which transformers ignores too.
        self.unread = {name for name in self._homes if not name.endswith("rotary_emb.inv_freq")}

    def sha256(self) -> str:
        hashes = {"config.json": json_sha256(_settings(self._folder, "config.json"))}
        for path in self._files:
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        return json_sha256(hashes)

    def load_tokenizer(self) -> Tokenizer:
        if not (path := self._folder / "tokenizer.json").is_file():
            raise InputError(f"{self._folder} has no tokenizer.json: give --tokenizer FILE")
        return read_tokenizer(path)

    def embedding(self) -> Floats:
        return self._tensor("model.embed_tokens.weight", (self.shape.vocabulary, self.shape.width))

    def head(self) -> Floats | None:
        if self._tied and "lm_head.weight" not in self._homes:
            return None
        return self._tensor("lm_head.weight", (self.shape.vocabulary, self.shape.width))

    def final_norm(self) -> Norm:
        return self._norm("model.norm", self.shape.width, self._epsilon)

    def layer_norms(self, layer: int) -> tuple[Norm, Norm]:
        return (
            self._norm(f"model.layers.{layer}.input_layernorm", self.shape.width, self._epsilon),
            self._norm(f"model.layers.{layer}.post_attention_layernorm", self.shape.width, self._epsilon),
        )

    def input_norm(self, layer: int, kind: str) -> Norm | None:
        columns = self.shape.matrices()[kind][1]
        inside = setting(self._quantisation, "use_rms_norm", bool, False)
        if self._architecture == "bitnet" and kind in SUB_NORMS:
            if inside:
                raise InputError("use_rms_norm is not supported on top of the bitnet architecture's own sub-norms")
            return self._norm(f"model.layers.{layer}.{SUB_NORMS[kind]}", columns, self._epsilon)
        if inside:
            epsilon = setting(self._quantisation, "rms_norm_eps", float, 1e-6)
            return self._norm(f"model.layers.{layer}.{MODULES[kind]}.rms_norm", columns, epsilon)
        return None

    def weights(self, layer: int, kind: str) -> Ternary | Floats:
        name = f"model.layers.{layer}.{MODULES[kind]}.weight"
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

    def _norm(self, module: str, channels: int, epsilon: float) -> Norm:
        return to_norm(self._tensor(f"{module}.weight", (channels,)), epsilon)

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

    def _weight_files(self) -> list[Path]:
        if (single := self._folder / "model.safetensors").is_file():
            return [single]
        if not (index := _settings(self._folder, "model.safetensors.index.json")):
            raise InputError("no model.safetensors is there; pickled weights (.bin, .pt) are never loaded")
        names = sorted({str(name) for name in setting(index, "weight_map", dict).values()})
        for name in names:
            if Path(name).name != name or not (self._folder / name).is_file():
                raise InputError(f"the index names {name}, which is not a file of this folder")
        return [self._folder / name for name in names]

    def _chat_template(self) -> str | None:
        if (path := self._folder / "chat_template.jinja").is_file():
            return read_text(path, LARGEST_SETTINGS)
        template = _settings(self._folder, "tokenizer_config.json").get("chat_template")
        if isinstance(template, list):
            defaults = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
            template = next(defaults, {}).get("template")
        return template if isinstance(template, str) else None


def read_config(folder: Path) -> dict[str, Any]:
    """config.json with its defaults filled in, if it describes a model that can be run."""
    if not (folder / "config.json").is_file():
        raise InputError("safetensors need a config.json beside them; for a GGUF or TC02 model, name the file")
    config = _settings(folder, "config.json")
    if (architecture := setting(config, "model_type", str)) not in DEFAULTS:
        raise InputError(f"the architecture {architecture} is not supported, only {' and '.join(DEFAULTS)}")
    _shape(config)
    _quantisation(config)
    return DEFAULTS[architecture] | config


def _settings(folder: Path, name: str) -> dict[str, Any]:
    if not (path := folder / name).is_file():
        return {}
    try:
        settings = json.loads(read_text(path, LARGEST_SETTINGS))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{name} is not a JSON object")
    return settings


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


def _frequencies(config: dict[str, Any], head_size: int) -> NDArray[np.int64]:
    # transformers 4 wrote rope_theta and rope_scaling; version 5 joins them in rope_parameters.
    rope = config | (setting(config, "rope_scaling", dict, {}) or setting(config, "rope_parameters", dict, {}))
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
            trained = setting(rope, "original_max_position_embeddings", int)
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
    if setting(quantisation, "modules_to_not_convert", list, []) not in ([], ["lm_head"]):
        raise InputError("modules_to_not_convert is supported for lm_head only")
    return quantisation


def _stop_tokens(settings: dict[str, Any]) -> tuple[int, ...]:
    value = settings.get("eos_token_id")
    tokens = value if isinstance(value, list) else [] if value is None else [value]
    return tuple(setting({"eos_token_id": token}, "eos_token_id", int) for token in tokens)
