"""The vocabulary inside a GGUF file, read as llama.cpp reads it."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import msgspec
from gguf import TokenType

from trinet.core.errors import InputError
from trinet.core.schema import Record
from trinet.model.text.gguf_words import WORD_RULES
from trinet.model.text.sentence_pieces import SPACE, SentencePieces
from trinet.model.text.tokenizer import BYTE_TOKEN, LETTER_BYTES, NONE, StandIns, Tokenizer, ids_from, letter_bytes

SPECIAL_KINDS = TokenType.CONTROL, TokenType.UNKNOWN
WHOLE_KINDS = *SPECIAL_KINDS, TokenType.USER_DEFINED


class GgufVocabulary(Record, frozen=True, tag="gguf"):
    model: Literal["gpt2", "llama"]
    pre: str
    tokens: list[str]
    token_type: list[int]
    merges: list[str]
    scores: list[float]
    add_space_prefix: bool

    def __post_init__(self) -> None:
        if min(len(self.token_type), len(self.scores or self.tokens)) < len(self.tokens):
            raise ValueError("it has fewer types or scores than tokens")


class GgufTokenizer(Tokenizer):
    def __init__(self, vocabulary: GgufVocabulary) -> None:
        self._vocabulary, self.size = vocabulary, len(vocabulary.tokens)
        self.definition = msgspec.json.encode(vocabulary).decode()
        self._ids = {piece: token for token, piece in enumerate(vocabulary.tokens) if piece}
        kinds = vocabulary.token_type
        whole = [piece for piece, token in self._ids.items() if kinds[token] in WHOLE_KINDS]
        self._whole = sorted(whole, key=lambda piece: -len(piece.encode()))
        self.specials = {piece: self._ids[piece] for piece in whole if kinds[self._ids[piece]] in SPECIAL_KINDS}
        if vocabulary.model == "gpt2" and vocabulary.pre not in WORD_RULES:
            # The file only names its way of cutting text into words, and a guess would give other tokens in silence.
            raise InputError(
                f"the GGUF file's pre-tokenizer ({vocabulary.pre:.40}) is not supported: give --tokenizer FILE"
            )

    def encode(self, text: str, stand_ins: StandIns = NONE) -> list[int]:
        parts: list[str | int] = [text]
        # The longest token is taken out everywhere before a shorter one is looked for.
        for piece in filter(text.__contains__, self._whole):
            parts = [cut for part in parts for cut in self._cut(part, piece)]
        parts = [part for part in parts if part != ""]
        runs = ([part] if isinstance(part, int) else self._merge(part.translate(stand_ins)) for part in parts)
        # Past the vocabulary are the bytes that it lacks, which llama.cpp drops.
        return [token for run in runs for token in run if token < self.size]

    def piece(self, token: int, previous: int) -> bytes:
        if token >= self.size:
            return b""
        spelt, kind = self._vocabulary.tokens[token], self._vocabulary.token_type[token]
        if kind == TokenType.NORMAL:
            return letter_bytes(spelt) if self._vocabulary.model == "gpt2" else spelt.replace(SPACE, " ").encode()
        if kind == TokenType.BYTE and (byte := BYTE_TOKEN.fullmatch(spelt)):
            return bytes.fromhex(byte[1])
        return spelt.encode() if kind in WHOLE_KINDS else b""

    def _cut(self, part: str | int, piece: str) -> list[str | int]:
        if isinstance(part, int):
            return [part]
        return [each for between in part.split(piece) for each in list[str | int]([between, self._ids[piece]])][:-1]

    @cached_property
    def _merge(self) -> Callable[[str], list[int]]:
        if (vocabulary := self._vocabulary).model == "llama":
            return SentencePieces(self._ids, vocabulary.scores or [0.0] * self.size, vocabulary.add_space_prefix)
        import tokenizers
        from tokenizers.pre_tokenizers import ByteLevel, Sequence, Split

        rule, ids = WORD_RULES[vocabulary.pre], {letter: self.size + byte for letter, byte in LETTER_BYTES.items()}
        ids |= self._ids
        merges = [tuple(merge.split(" ")) for merge in dict.fromkeys(vocabulary.merges)]
        try:
            require_merges(merges, ids)
            library = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, ignore_merges=rule.whole_words))
        except Exception as error:  # The library raises nothing narrower.
            raise damaged(error) from error
        steps = [Split(tokenizers.Regex(pattern), "isolated") for pattern in rule.patterns]
        library.pre_tokenizer = Sequence([*steps, ByteLevel(add_prefix_space=False, use_regex=False)])
        return lambda text: ids_from(library, text)


def require_merges(merges: list[tuple[str, ...]], ids: dict[str, int]) -> None:
    """The library would panic."""
    if unknown := next((pair for pair in merges if "".join(pair) not in ids), None):
        raise ValueError(f"the merge {unknown} makes no token")


def damaged(error: Exception) -> InputError:
    return InputError(f"the GGUF file's vocabulary is damaged ({error}): give --tokenizer FILE")
