"""Mistral: Llama with a sliding window. Its GGUF files say `llama`, and llama.cpp gives them no window."""

from trinet.model.architectures import llama
from trinet.model.architectures.block import Architecture

ARCHITECTURE = Architecture(
    "mistral",
    llama.ARCHITECTURE.defaults
    | {"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096},
    gguf_names=(),
    windows="always",
    tokenizer_class=lambda declared: "",
)
