"""GGUF files for benchmarks. `python benchmarks/gguf_models.py OUT.gguf` writes one of BitNet b1.58 2B4T's shapes."""

import json
import sys

import gguf
import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from trinet.model.architectures.block import NORMS, PROJECTIONS, TURNED_BY_ROPE
from trinet.model.network import Shape

BITNET_2B4T = Shape(layers=30, heads=20, kv_heads=5, width=2560, feed_forward=6912, head_size=128, vocabulary=128_256)
Type = gguf.GGMLQuantizationType


def start(path, architecture, shape, context, epsilon, rope_base):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_context_length(context)
    writer.add_layer_norm_rms_eps(epsilon)
    writer.add_rope_freq_base(rope_base)
    writer.add_tokenizer_model("gpt2")
    return writer


def finish(writer):
    for part in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        part()


def write_smollm2(path, reference, model):
    shape = reference.shape
    base = round((reference.frequencies[0] / reference.frequencies[1]) ** (shape.head_size / 2))
    writer = start(path, "llama", shape, model.context, reference.final_norm.epsilon, base)
    vocabulary = json.loads(model.tokenizer.definition)["model"]
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary["vocab"], key=vocabulary["vocab"].get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in vocabulary["merges"]])
    writer.add_tensor("token_embd.weight", reference.embedding)
    writer.add_tensor("output_norm.weight", reference.final_norm.gains)
    for (layer, role), norm in reference.norms.items():
        writer.add_tensor(f"blk.{layer}.{NORMS[role].gguf}.weight", norm.gains)
    for (layer, kind), weights in reference.weights.items():
        if kind in TURNED_BY_ROPE:
            weights = weights.reshape(-1, 2, shape.head_size // 2, shape.width).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(f"blk.{layer}.{PROJECTIONS[kind].name.gguf}.weight", weights)
    finish(writer)


def write_bitnet_shaped(path, shape=BITNET_2B4T):
    """Random trits as TQ2_0, and a tied embedding as Q8_0. Each byte of text is a token."""
    random, writer = np.random.default_rng(0), start(path, "bitnet", shape, 4096, 1e-5, 5e5)

    def add(name, kind, draw, rows, columns):
        # Rows are drawn from a few thousand, since quantising them all takes minutes.
        choices = gguf.quantize(draw((min(rows, 4096), columns)).astype(np.float32), kind)
        writer.add_tensor(f"{name}.weight", choices[random.permutation(rows) % len(choices)], raw_dtype=kind)

    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list([*sorted(ByteLevel.alphabet()), "qz", *(f"<{n}>" for n in range(257, shape.vocabulary))])
    writer.add_token_merges(["q z"])
    writer.add_chat_template("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: ")
    writer.add_bos_token_id(shape.vocabulary - 2)
    writer.add_eos_token_id(shape.vocabulary - 1)
    add("token_embd", Type.Q8_0, lambda size: random.normal(0, 0.03, size), shape.vocabulary, shape.width)
    writer.add_tensor("output_norm.weight", np.ones(shape.width, np.float32))
    for layer in range(shape.layers):
        for name in "attn_norm", "attn_sub_norm", "ffn_norm", "ffn_sub_norm":
            size = shape.feed_forward if name == "ffn_sub_norm" else shape.width
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(size, np.float32))
        for kind, sizes in shape.matrices().items():
            name = f"blk.{layer}.{PROJECTIONS[kind].name.gguf}"
            add(name, Type.TQ2_0, lambda size: random.integers(-1, 2, size, np.int8) / size[1] ** 0.5, *sizes)
    finish(writer)


if __name__ == "__main__":
    write_bitnet_shaped(sys.argv[1])
