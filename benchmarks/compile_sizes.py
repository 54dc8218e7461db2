"""`trinet compile` and each `trinet certificate` action, as the weights grow a hundredfold, and as the text does."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
from safetensors.numpy import save_file

from commands import timed
from trinet.model.architectures.block import PROJECTIONS
from trinet.model.network import Shape

VOCABULARY = 331
SHAPES = [
    Shape(layers=1, heads=3, kv_heads=1, width=54, feed_forward=139, head_size=18, vocabulary=VOCABULARY),
    Shape(layers=3, heads=5, kv_heads=1, width=110, feed_forward=227, head_size=22, vocabulary=VOCABULARY),
    Shape(layers=5, heads=7, kv_heads=1, width=238, feed_forward=691, head_size=34, vocabulary=VOCABULARY),
]
DOCUMENTS, DOCUMENT_WORDS = (401, 4003, 40_009), 307
CONTRACT = """
version: 1
name: sizes
domain: {words: {files: [words.txt], document: line}}
protect: {mean_kl: {max: 0.02}}
system: {context: 61}
evidence: {calibration_tokens: 4096, search_tokens: 2048, acceptance_tokens: 4096}
"""
ACTIONS = {
    "compile": "compile float --contract contract.yaml --out out",
    "check": "certificate check out",
    "drift": "certificate drift out words.txt",
    "drift --reference": "certificate drift out words.txt --reference float",
    "trust": "certificate trust trust/signing.key.pub",
    "revoke": "certificate revoke out",
}


def write_model(folder: Path, shape: Shape) -> None:
    random, ones = np.random.default_rng(0), np.ones(shape.width)
    tensors = {"embed_tokens": random.normal(0, 2 / shape.width**0.5, (VOCABULARY, shape.width)), "norm": ones}
    for layer in range(shape.layers):
        tensors |= {f"layers.{layer}.{norm}_layernorm": ones for norm in ("input", "post_attention")}
        for kind, size in shape.matrices().items():
            tensors[f"layers.{layer}.{PROJECTIONS[kind].name.folder}"] = random.normal(0, size[1] ** -0.5, size)
    config = {
        "model_type": "llama",
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "hidden_size": shape.width,
        "intermediate_size": shape.feed_forward,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": True,
    }
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    folder.mkdir()
    save_file(
        {f"model.{name}.weight": v.astype(np.float32) for name, v in tensors.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer.save(str(folder / "tokenizer.json"))


def row(folder: Path, shape: Shape, documents: int) -> None:
    write_model(folder / "float", shape)
    (folder / "contract.yaml").write_text(CONTRACT)
    random = np.random.default_rng(0)
    with (text := folder / "words.txt").open("w") as file:
        for _ in range(documents):
            print(" ".join(f"w{word}" for word in random.integers(VOCABULARY, size=DOCUMENT_WORDS).tolist()), file=file)
    os.environ["TRINET_TRUST"] = str(folder / "trust")
    weights = shape.layers * sum(rows * columns for rows, columns in shape.matrices().values())
    cells = [f"{timed(folder, *command.split())} |" for command in ACTIONS.values()]
    print(f"| {weights:,} | {text.stat().st_size / 1e6:.1f} MB |", *cells, flush=True)


if __name__ == "__main__":
    print("| Block weights | Text |", *(f"`{name}` |" for name in ACTIONS))
    print("|" + "---|" * (2 + len(ACTIONS)))
    for size in [*((shape, DOCUMENTS[0]) for shape in SHAPES), *((SHAPES[0], count) for count in DOCUMENTS[1:])]:
        with tempfile.TemporaryDirectory() as scratch:
            row(Path(scratch), *size)
