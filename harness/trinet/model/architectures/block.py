"""The layer that every architecture shares. The readers, both forward passes and the compiler all work from this."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class TensorName(NamedTuple):
    """Without `.weight`, and within a layer without its prefix."""

    folder: str
    gguf: str


class Projection(NamedTuple):
    """A block matrix. `rows` and `columns` name sizes of a `Shape`."""

    rows: str
    columns: str
    name: TensorName


class Sublayer(NamedTuple):
    """Adds `writer(mix(readers(norm(hidden))))` to the hidden state. The mix is attention, or the gate."""

    norm: str
    readers: tuple[str, ...]
    carrier: str
    """The reader in whose output the mix is linear."""
    writer: str


EMBEDDING = TensorName("model.embed_tokens", "token_embd")
FINAL_NORM = TensorName("model.norm", "output_norm")
HEAD = TensorName("lm_head", "output")
NORMS = {
    "attention_norm": TensorName("input_layernorm", "attn_norm"),
    "feed_forward_norm": TensorName("post_attention_layernorm", "ffn_norm"),
}
HEAD_NORMS = {"wq": "query_norm", "wk": "key_norm"}
"""Roles of the norms that some architectures apply to each head of these outputs, before RoPE."""
PROJECTIONS = {
    "wq": Projection("query_width", "width", TensorName("self_attn.q_proj", "attn_q")),
    "wk": Projection("key_width", "width", TensorName("self_attn.k_proj", "attn_k")),
    "wv": Projection("key_width", "width", TensorName("self_attn.v_proj", "attn_v")),
    "wo": Projection("width", "query_width", TensorName("self_attn.o_proj", "attn_output")),
    "gate": Projection("feed_forward", "width", TensorName("mlp.gate_proj", "ffn_gate")),
    "up": Projection("feed_forward", "width", TensorName("mlp.up_proj", "ffn_up")),
    "down": Projection("width", "feed_forward", TensorName("mlp.down_proj", "ffn_down")),
}
KINDS = tuple(PROJECTIONS)
ATTENTION = Sublayer("attention_norm", ("wq", "wk", "wv"), "wv", "wo")
FEED_FORWARD = Sublayer("feed_forward_norm", ("gate", "up"), "up", "down")
SUBLAYERS = ATTENTION, FEED_FORWARD
TURNED_BY_ROPE = "wq", "wk"


class Architecture(NamedTuple):
    model_type: str
    """In config.json."""
    defaults: dict[str, object]
    """What transformers assumes for a key that config.json leaves out."""
    gguf_names: tuple[str, ...]
    gguf_interleaves_rope: bool = False
    """Whether llama.cpp's converter makes neighbours of the two rows of each pair."""
    sub_norms: dict[str, TensorName] = {}  # noqa: RUF012
    """A further norm, just before a matrix."""
    int8_activations: bool = False
    """Whether it is always trained with them."""
    biased: tuple[str, ...] = ()
    """The matrices that have a bias."""
    head_norms: dict[str, TensorName] = {}  # noqa: RUF012
    """By matrix, for the roles in `HEAD_NORMS`."""
    windows: Literal["never", "always", "on request"] = "never"
    """When config.json's `sliding_window` counts. A request is `use_sliding_window`."""
    tokenizer_class: Callable[[str], str] = str
    """The class that transformers uses, given the one that a folder declares."""
    model_class: str | None = None
    """In config.json's `architectures`, where the `model_type` is another architecture's too."""
