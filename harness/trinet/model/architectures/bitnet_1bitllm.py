"""1bitLLM's BitNet. Its folders say `llama`, and hold float weights that its own code rounds to trits as it runs."""

from trinet.model.architectures import bitnet, llama
from trinet.model.architectures.block import TensorName

ROUNDING = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
ARCHITECTURE = bitnet.ARCHITECTURE._replace(
    model_type="llama",
    model_class="BitnetForCausalLM",
    defaults=llama.ARCHITECTURE.defaults | {"quantization_config": ROUNDING},
    gguf_names=(),
    sub_norms={
        "wo": TensorName("self_attn.inner_attn_ln", "attn_sub_norm"),
        "down": TensorName("mlp.ffn_layernorm", "ffn_sub_norm"),
    },
)
