"""Small random models, written by the `gguf` and `safetensors` packages."""

import json
import struct
from dataclasses import astuple, dataclass, field

import gguf
import numpy as np
import tokenizers
from safetensors.numpy import save_file

from trinet.core.matrix import Matrix
from trinet.engine.cpu import CpuEngine
from trinet.inference.decoder import Decoder
from trinet.model.architectures.block import PROJECTIONS
from trinet.model.network import InputQuantiser, Layer, Linear, Network, Norm, Scales, Shape, TokenRows

SHAPE = Shape(layers=2, heads=4, kv_heads=2, width=256, feed_forward=512, head_size=64, vocabulary=320)
TEXT = "def mean(values):\n    return sum(values) / len(values)  # it's 12345, naïve 日本語\n\n"
SPECIALS = ["<pad>", "<s>", "</s>"]
Type = gguf.GGMLQuantizationType


def logits_of(model, tokens):
    """The integer pass's logits, as real numbers."""
    decoder = Decoder(model.network, CpuEngine())
    return decoder.logits(decoder.advance(tokens)) / 2**16


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def trained_tokenizer(size=SHAPE.vocabulary):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    words = [TEXT, *(f"{a}{b}{a}" for a in "abcdefgh" for b in "stuvwxyz")]
    tokenizer.train_from_iterator(words, size, min_frequency=1, special_tokens=SPECIALS, show_progress=False)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def tc02_bytes(shape, seed=0):
    random = np.random.default_rng(seed)
    norm = np.ones(shape.width, "<f4").tobytes()
    parts = [b"TC02", struct.pack("<7i", *astuple(shape))]
    parts.append(random.normal(size=(shape.vocabulary, shape.width)).astype("<f4").tobytes())
    for kind, size in list(shape.matrices().items()) * shape.layers:
        parts += [norm] * (kind in ("wq", "gate"))
        parts += [random.integers(-1, 2, size, np.int8).tobytes(), struct.pack("<f", 0.5)]
    return b"".join([*parts, norm])


def pack_i2_s(trits, scale, layout="x86"):
    """bitnet.cpp's layouts, written out weight by weight."""
    packed = np.zeros(trits.size // 4, np.uint8)
    index = np.arange(trits.size)
    row, column = np.divmod(index, trits.shape[1])
    byte, quarter = {
        "x86": (32 * (index // 128) + index % 32, index % 128 // 32),
        "arm": (16 * (index // 64) + index % 16, index % 64 // 16),
        "rows": (row // 4 * trits.shape[1] + column, row % 4),
    }[layout]
    np.add.at(packed, byte, ((trits.ravel() + 1) << (6 - 2 * quarter)).astype(np.uint8))
    return np.frombuffer(packed.tobytes() + struct.pack("<f", scale) + bytes(28), np.uint8)


@dataclass
class Tiny:
    """A model's tensors under transformers' names. Its scales are exact in every float type."""

    architecture: str = "llama"
    ternary: bool = True
    tied: bool = True
    shape: Shape = SHAPE
    tensors: dict = field(default_factory=dict)

    def __post_init__(self):
        random, shape = np.random.default_rng(1), self.shape

        def add(name, values):
            self.tensors[f"{name}.weight"] = values.astype(np.float16).astype(np.float32)

        for name in ["model.embed_tokens"] + ["lm_head"] * (not self.tied):
            add(name, random.normal(0, 0.3, (shape.vocabulary, shape.width)))
        norms = {"input_layernorm": shape.width, "post_attention_layernorm": shape.width}
        if self.architecture == "bitnet":
            norms |= {"self_attn.attn_sub_norm": shape.width, "mlp.ffn_sub_norm": shape.feed_forward}
        if self.architecture == "qwen3":
            norms |= {"self_attn.q_norm": shape.head_size, "self_attn.k_norm": shape.head_size}
        for layer in range(shape.layers):
            for name, size in norms.items():
                add(f"model.layers.{layer}.{name}", random.uniform(0.5, 1.5, size))
            for kind, size in shape.matrices().items():
                weights = random.integers(-1, 2, size) if self.ternary else random.normal(0, 0.8, size)
                add(f"model.layers.{layer}.{PROJECTIONS[kind].name.folder}", weights * random.integers(6, 12) / 128)
        add("model.norm", random.uniform(0.5, 1.5, shape.width))
        for name, weights in list(self.tensors.items()):
            if self.architecture == "qwen2" and name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
                self.tensors[name.replace("weight", "bias")] = random.normal(size=len(weights)).astype(np.float32)

    def with_large_keys(self, size=300):
        """As in Qwen's first layer, the slowest pairs of channels dwarf the others: in the keys, and in the queries."""
        part = {"qwen2": "proj.bias", "qwen3": "norm.weight"}[self.architecture]
        for which, channel, share in ("k", -1, 1), ("q", -2, 1 / 8):
            values = self.tensors[f"model.layers.0.self_attn.{which}_{part}"].reshape(-1, 2, self.shape.head_size // 2)
            other = self.tensors[f"model.layers.0.self_attn.{'qk'[which == 'q']}_{part}"]
            values[:, :, channel] = size * share
            if self.architecture == "qwen3":
                other.reshape(-1, 2, self.shape.head_size // 2)[:, :, channel] /= size * share
        return self

    def as_if_trained(self):
        """Some neurons get more weights that are not zero than others, in `up` and `down` alike."""
        random = np.random.default_rng(2)
        for layer in range(self.shape.layers):
            shares = random.uniform(0.75, 1, self.shape.feed_forward)
            up, down = (self.tensors[f"model.layers.{layer}.mlp.{kind}_proj.weight"] for kind in ("up", "down"))
            up *= random.random(up.shape) < shares[:, None]
            down *= random.random(down.shape) < shares
        return self

    def config(self):
        shape = self.shape
        return {
            "model_type": self.architecture,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.kv_heads,
            "hidden_size": shape.width,
            "intermediate_size": shape.feed_forward,
            "head_dim": shape.head_size,
            "vocab_size": shape.vocabulary,
            "max_position_embeddings": 128,
            "rms_norm_eps": 1e-5,
            "rope_theta": 5000.0,
            "tie_word_embeddings": self.tied,
            "bos_token_id": 1,
            "eos_token_id": 2,
        }

    def packed(self, linear_class, pack=None):
        """The tensors as `quant_method: bitnet` stores them."""
        tensors = dict(self.tensors)
        for name, weights in self.tensors.items():
            if name.endswith("_proj.weight"):
                scale, trits = np.abs(weights).max(), np.sign(weights).astype(np.int8)
                quarters = np.split((trits + 1).astype(np.uint8), 4)
                tensors[name] = pack(trits) if pack else sum(part << 2 * index for index, part in enumerate(quarters))
                tensors[f"{name}_scale"] = np.array([1 / scale if linear_class == "bitlinear" else scale], np.float32)
        return tensors

    def write_folder(self, folder, tensors=None, **config):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config() | config))
        save_file(tensors or self.tensors, folder / "model.safetensors", {"format": "pt"})
        trained_tokenizer().save(str(folder / "tokenizer.json"))
        return folder

    def write_gguf(
        self, path, kind=Type.F32, architecture=None, vocabulary=None, edit=lambda writer: None, layout="x86"
    ):
        """`kind` is the type of the block matrices: one of `gguf`'s, or "I2_S"."""
        shape = self.shape
        writer = gguf.GGUFWriter(path, architecture or self.architecture)
        writer.add_block_count(shape.layers)
        writer.add_context_length(128)
        writer.add_embedding_length(shape.width)
        writer.add_feed_forward_length(shape.feed_forward)
        writer.add_head_count(shape.heads)
        writer.add_head_count_kv(shape.kv_heads)
        writer.add_key_length(shape.head_size)
        writer.add_value_length(shape.head_size)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_rope_freq_base(5000.0)
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)
        (vocabulary or add_byte_pairs)(writer)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[self.architecture.upper()], shape.layers)
        for name, weights in self.tensors.items():
            # The package knows BitNet's sub-norms by the names of an older checkpoint.
            name = name.replace("attn_sub_norm", "inner_attn_ln").replace("ffn_sub_norm", "ffn_layernorm")
            target = names.get_name(name, [".weight", ".bias"])
            if self.architecture == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
                rows = np.arange(len(weights)).reshape(-1, 2, shape.head_size // 2)
                weights = weights[np.stack([rows[:, 0], rows[:, 1]], axis=-1).ravel()]
            if not name.endswith("_proj.weight"):
                writer.add_tensor(target, weights)
            elif kind == "I2_S":
                packed = pack_i2_s(np.sign(weights).astype(int), np.abs(weights).max(), layout)
                writer.add_tensor(target, packed.view(np.int8), raw_shape=weights.shape, raw_dtype=36)
            else:
                writer.add_tensor(target, gguf.quantize(weights, kind), raw_dtype=kind)
        edit(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def add_byte_pairs(writer, cutter="gpt-2"):
    model = json.loads(trained_tokenizer().to_str())["model"]
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(cutter)
    writer.add_add_bos_token(True)
    writer.add_token_list(pieces)
    writer.add_token_types([gguf.TokenType.CONTROL if piece in SPECIALS else gguf.TokenType.NORMAL for piece in pieces])
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])


def add_sentence_pieces(writer):
    text = TEXT.replace(" ", "▁").replace("\n", "")
    runs = dict.fromkeys(text[start : start + size] for size in (1, 2, 3) for start in range(36))
    words = list(runs)[: SHAPE.vocabulary - 259]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)] + words)
    writer.add_token_scores([0.0] * 259 + [-float(rank) for rank in np.random.default_rng(0).permutation(len(words))])
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL] * 3 + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(words))


def network_of(data):
    """From the form of docs/vectors.json."""

    def scales(part):
        return Scales(np.array(part["multipliers"], np.int64), part["exponent"])

    def norm(part):
        return part and Norm(scales(part["weights"]), part["epsilon"])

    def rows(part):
        return TokenRows(np.array(part["codes"], np.int16), scales(part["scales"]))

    def linear(index, kind, part):
        matrix = Matrix.of_codes(index, kind, np.array(part["matrix"]["weights"]), part["matrix"]["planes"])
        quantiser = InputQuantiser(**part["feed"] | {"norm": norm(part["feed"]["norm"])})
        return Linear(matrix, scales(part["scales"]), quantiser, np.array(part["bias"]) if "bias" in part else None)

    layers = [
        Layer(
            {role: norm(part) for role, part in layer.items() if role.endswith("norm")},
            {kind: linear(index, kind, part) for kind, part in layer["linears"].items()},
            layer.get("window"),
        )
        for index, layer in enumerate(data["layers"])
    ]
    shape, frequencies = Shape(**data["shape"]), np.array(data["frequencies"])
    return Network(
        shape, data["gate"], frequencies, rows(data["embedding"]), layers, norm(data["final_norm"]), rows(data["head"])
    )
