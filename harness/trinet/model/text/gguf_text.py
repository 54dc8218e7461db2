"""What a GGUF file says about text, and what llama.cpp makes of that."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from gguf import TokenType

from trinet.core.errors import InputError
from trinet.core.schema import setting
from trinet.model.text.gguf_tokenizer import GgufTokenizer, GgufVocabulary, damaged
from trinet.model.text.gguf_words import WORD_RULES
from trinet.model.text.rules import Framing, TextRules
from trinet.model.text.tokenizer import IdTokenizer, Tokenizer

ENDING_ROLES = "eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"
USUAL_IDS = {"llama": {"bos": 1, "eos": 2}, "gpt2": {"bos": 11, "eos": 11}}
# llama.cpp knows these tokens by their spelling, whatever type or role the file gives them.
ENDINGS = """
    <|eot_id|> <|eom_id|> <|eot|> <|im_end|> <|ifm|im_end|> <|end|> <|endoftext|> <|end_of_text|> </s> <eos> [EOS] <EOT>
    _<EOT> [EOT] <end_of_turn> <end_of_utterance> <turn|> <|tool_response> <|return|> <|call|> <|calls|> <|flush|> [e~[
    <\uff5cend\u2581of\u2581sentence\uff5c>
"""
INFILL = {
    "fim_pre": "<|fim_prefix|> <fim-prefix> <fim_prefix> <\uff5cfim\u2581begin\uff5c> <PRE> \u2581<PRE> <|prefix|>",
    "fim_suf": "<|fim_suffix|> <fim-suffix> <fim_suffix> <\uff5cfim\u2581hole\uff5c> <SUF> \u2581<SUF> <|suffix|>",
    "fim_mid": "<|fim_middle|> <fim-middle> <fim_middle> <\uff5cfim\u2581end\uff5c> <MID> \u2581<MID> <|middle|>",
    "fim_pad": "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",
    "fim_rep": "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>",
    "fim_sep": "<|file_sep|>",
}
LLAMA3_MARKS = {"<|begin_of_text|>", "<|start_header_id|>", "<|eot_id|>"}
BITNET_PLACEHOLDER = "BITNETAssistant"
BITNET_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role | capitalize }}: {{ turn.content | trim }}<|eot_id|>{% endfor %}"
    "{{ 'Assistant: ' if add_generation_prompt }}"
)
"""The form that BitNet 2B4T was trained on. Microsoft's converter writes a placeholder in its stead."""


def gguf_text(metadata: Mapping[str, Any], size: int) -> TextRules:
    """`size` is the model's vocabulary."""
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    family = setting(keys, "model", str, "none")
    ids = {piece: token for token, piece in enumerate(setting(keys, "tokens", list[str], [])[:size])}
    if family == "gpt2" and not keys.get("pre") and ids.keys() >= LLAMA3_MARKS:
        keys["pre"] = "llama-bpe"
    roles = {role: token for role, token in USUAL_IDS.get(family, {}).items() if token < size}
    for role in "bos", *ENDING_ROLES, *INFILL:
        if 0 <= (token := setting(keys, f"{role}_token_id", int, -1)) < size:
            roles[role] = token
    by_spelling = {role: _found(ids, spellings) for role, spellings in INFILL.items() if role not in roles}
    by_spelling["eos"] = _endings(ids)
    stops = [roles[role] for role in ENDING_ROLES if role in roles]
    stops += sorted(token for role in ENDING_ROLES for token in by_spelling.get(role, []))
    rule = WORD_RULES.get(setting(keys, "pre", str, ""))
    starts = setting(keys, "add_bos_token", bool, family != "gpt2" or bool(rule and rule.whole_words))
    template = setting(metadata, "tokenizer.chat_template", str, "")
    return TextRules(
        partial(_tokenizer, keys, [token for tokens in by_spelling.values() for token in tokens], size),
        roles.get("bos") if starts else None,
        tuple(dict.fromkeys(stops)),
        BITNET_TEMPLATE if BITNET_PLACEHOLDER in template else template or None,
        Framing(
            {f"{role}_token": roles.get(role, "") for role in ("bos", "eos")},
            roles.get("eos") if setting(keys, "add_eos_token", bool, False) else None,
            llama_cpp=True,
        ),
    )


def _found(ids: Mapping[str, int], spellings: str) -> list[int]:
    return [ids[piece] for piece in spellings.split() if piece in ids]


def _endings(ids: Mapping[str, int]) -> list[int]:
    # Beside these, <|end|> closes only a part of a reply, and </s> is plain text.
    harmony = _found(ids, "<|call|> <|calls|>") and _found(ids, "<|return|> <|flush|>")
    others = ids.get("<|end|>") if harmony else None, ids.get("</s>") if "<|tool_response>" in ids else None
    return [token for token in _found(ids, ENDINGS) if token not in others]


def _tokenizer(keys: Mapping[str, Any], controls: list[int], size: int) -> Tokenizer:
    if (family := keys.get("model", "none")) in ("none", "no_vocab"):
        return IdTokenizer(size)
    if family not in USUAL_IDS:
        raise InputError(f"the GGUF file's tokenizer ({family:.40}) is not supported: give --tokenizer FILE")
    kinds = [int(TokenType.NORMAL)] * len(keys.get("tokens", []))
    usual = {"pre": "unnamed", "token_type": kinds, "scores": [], "add_space_prefix": True}
    fields = usual | ({"merges": []} if family == "llama" else {}) | {**keys}
    try:
        known = {name: fields[name] for name in GgufVocabulary.__struct_fields__ if name in fields}
        vocabulary = msgspec.convert(known, GgufVocabulary)
    except msgspec.ValidationError as error:
        raise damaged(error) from error
    for token in controls:
        vocabulary.token_type[token] = int(TokenType.CONTROL)
    return GgufTokenizer(vocabulary)
