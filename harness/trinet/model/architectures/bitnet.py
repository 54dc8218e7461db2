"""BitNet b1.58: Llama with two more norms in each layer."""

from trinet.model.architectures.block import Architecture, TensorName

ARCHITECTURE = Architecture(
    "bitnet",
    {"hidden_act": "relu2", "rms_norm_eps": 1e-5, "rope_theta": 5e5, "bos_token_id": 128_000, "eos_token_id": 128_001},
    gguf_names=("bitnet", "bitnet-b1.58", "bitnet-25"),
    sub_norms={
        "wo": TensorName("self_attn.attn_sub_norm", "attn_sub_norm"),
        "down": TensorName("mlp.ffn_sub_norm", "ffn_sub_norm"),
    },
    int8_activations=True,
)
