"""Llama, and the many models that are saved as it."""

from trinet.model.architectures.block import Architecture

ARCHITECTURE = Architecture(
    "llama",
    {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "bos_token_id": 1, "eos_token_id": 2},
    gguf_names=("llama",),
    gguf_interleaves_rope=True,
)
