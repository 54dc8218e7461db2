"""Qwen2 and Qwen2.5: Llama with a bias on each query, key and value."""

from trinet.model.architectures.block import ATTENTION, Architecture

ARCHITECTURE = Architecture(
    "qwen2",
    {
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e4,
        "num_key_value_heads": 32,
        "max_position_embeddings": 32_768,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
    gguf_names=("qwen2",),
    biased=ATTENTION.readers,
    windows="on request",
    tokenizer_class=lambda declared: "Qwen2Tokenizer",
)
