"""How release 0.1.0 read a model's text rules. Only the audit of its logs uses these, so they must never change."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
from gguf import TokenType
from tokenizers import AddedToken, Regex, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE

from trinet.core.errors import InputError
from trinet.core.schema import read_settings, setting
from trinet.model.text.folder_text import TOKENIZER, chat_template, stop_tokens
from trinet.model.text.gguf_tokenizer import damaged, require_merges
from trinet.model.text.rules import TextRules
from trinet.model.text.sentence_pieces import SPACE
from trinet.model.text.tokenizer import JsonTokenizer, Tokenizer, read_tokenizer

LONGEST_PIECE = 256
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def first_folder_text(folder: Path, config: Mapping[str, Any], size: int) -> TextRules:
    stops = stop_tokens(read_settings(folder / "generation_config.json"), size) or stop_tokens(config, size)
    start = setting(config, "bos_token_id", int, 0)
    return TextRules(partial(read_tokenizer, folder / TOKENIZER), start, stops, chat_template(folder))


def first_gguf_text(metadata: Mapping[str, Any], size: int) -> TextRules:
    stops = (setting(metadata, f"tokenizer.ggml.{role}_token_id", int, -1) for role in ("eos", "eot", "eom"))
    return TextRules(
        partial(_gguf_tokenizer, metadata),
        setting(metadata, "tokenizer.ggml.bos_token_id", int, 0),
        tuple(token for token in stops if 0 <= token < size),
        setting(metadata, "tokenizer.chat_template", str, "") or None,
    )


def _gguf_tokenizer(metadata: Mapping[str, Any]) -> Tokenizer:
    family = setting(metadata, "tokenizer.ggml.model", str, "none")
    if family not in ("gpt2", "llama"):
        raise InputError(f"the GGUF file's tokenizer ({family}) is not supported: give --tokenizer FILE")
    try:
        pieces = setting(metadata, "tokenizer.ggml.tokens", list)
        vocabulary = {piece: token for token, piece in enumerate(pieces)}
        tokenizer = (_byte_pairs if family == "gpt2" else _sentence_pieces)(metadata, vocabulary)
        for piece, kind in zip(pieces, setting(metadata, "tokenizer.ggml.token_type", list, []), strict=False):
            if kind in (TokenType.CONTROL, TokenType.USER_DEFINED):
                tokenizer.add_tokens([AddedToken(piece, normalized=False, special=kind == TokenType.CONTROL)])
    except InputError:
        raise
    except Exception as error:  # The library raises nothing narrower.
        raise damaged(error) from error
    return JsonTokenizer(tokenizer.to_str())


def _byte_pairs(metadata: Mapping[str, Any], vocabulary: dict[str, int]) -> Any:
    cutter = setting(metadata, "tokenizer.ggml.pre", str, "unnamed")
    gpt2_words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    steps = {
        "gpt-2": [gpt2_words],
        "smollm": [pre_tokenizers.Digits(individual_digits=True), gpt2_words],
        "olmo": [gpt2_words],
        "llama-bpe": [
            pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ],
    }
    if cutter not in steps:
        raise InputError(f"the GGUF file's pre-tokenizer ({cutter}) is not supported: give --tokenizer FILE")
    merges = [tuple(merge.split(" ")) for merge in setting(metadata, "tokenizer.ggml.merges", list)]
    require_merges(merges, vocabulary)
    tokenizer = tokenizers.Tokenizer(BPE(vocabulary, merges, ignore_merges=cutter == "llama-bpe"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps[cutter])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentence_pieces(metadata: Mapping[str, Any], vocabulary: dict[str, int]) -> Any:
    scores = setting(metadata, "tokenizer.ggml.scores", list)
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(vocabulary, key=lambda piece: -scores[vocabulary[piece]])
        if len(piece) <= LONGEST_PIECE
        for cut in range(1, len(piece))
        if piece[:cut] in vocabulary and piece[cut:] in vocabulary
    ]
    tokenizer = tokenizers.Tokenizer(BPE(vocabulary, merges, byte_fallback=True))
    prefixed = setting(metadata, "tokenizer.ggml.add_space_prefix", bool, True)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(SPACE)] * prefixed + [normalizers.Replace(" ", SPACE)]
    )
    tokenizer.decoder = decoders.Sequence([decoders.Replace(SPACE, " "), decoders.ByteFallback()])
    return tokenizer
