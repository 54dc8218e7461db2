"""The classes in which transformers keeps only the vocabulary of a tokenizer.json, and builds the rest itself."""

from collections.abc import Mapping
from typing import Any

from trinet.model.text.gguf_words import DIGIT, llama3_words
from trinet.model.text.sentence_pieces import SPACE

END = "<|endoftext|>"
USUAL_NAMES = {
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "GPT2Tokenizer": {"bos_token": END, "eos_token": END, "unk_token": END},
    "GPTNeoXTokenizer": {"bos_token": END, "eos_token": END, "unk_token": END, "pad_token": "<|padding|>"},
    "Qwen2Tokenizer": {"eos_token": END, "unk_token": END, "pad_token": END},
}
QWEN2_WORDS = f"(?i:'(?:[stmd]|re|ve|ll))|{llama3_words(DIGIT)}"


def rebuilt(kind: str, file: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`file` is tokenizer.json, and `settings` is tokenizer_config.json."""
    prefixed = settings.get("add_prefix_space")
    model = {"type": "BPE", "vocab": file["model"]["vocab"], "merges": file["model"].get("merges", [])}
    if kind == "LlamaTokenizer":
        scheme = "never" if prefixed is False else "always" if settings.get("legacy") else "first"
        spaces = {"type": "Replace", "pattern": {"String": SPACE}, "content": " "}
        return file | {
            "model": model | {"byte_fallback": True},
            "normalizer": None,
            "pre_tokenizer": {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": False},
            "decoder": {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}]},
        }
    letters = {"type": "ByteLevel", "add_prefix_space": bool(prefixed), "trim_offsets": True}
    words = {"type": "Split", "pattern": {"Regex": QWEN2_WORDS}, "behavior": "Isolated", "invert": False}
    steps = [words, letters | {"use_regex": False}] if kind == "Qwen2Tokenizer" else [letters]
    return file | {
        "model": model,
        "normalizer": None if kind == "GPT2Tokenizer" else {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": letters,
    }
