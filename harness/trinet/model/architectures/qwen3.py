"""Qwen3: Qwen2 with no biases, and with a norm on each head of the queries and of the keys."""

from trinet.model.architectures import qwen2
from trinet.model.architectures.block import TensorName

ARCHITECTURE = qwen2.ARCHITECTURE._replace(
    model_type="qwen3",
    defaults=qwen2.ARCHITECTURE.defaults | {"head_dim": 128},
    gguf_names=("qwen3",),
    biased=(),
    head_norms={
        "wq": TensorName("self_attn.q_norm", "attn_q_norm"),
        "wk": TensorName("self_attn.k_norm", "attn_k_norm"),
    },
    tokenizer_class=lambda declared: declared or "Qwen2Tokenizer",
)
