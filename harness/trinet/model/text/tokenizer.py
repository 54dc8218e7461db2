"""Text to tokens and back."""

import codecs
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trinet.core.errors import InputError
from trinet.core.files import read_text

LARGEST_FILE = 128 << 20
LONG_TEXT = 1 << 17


class Tokenizer(ABC):
    size: int
    sha256: str

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The tokens of `text`, with no start token added."""

    @abstractmethod
    def decode(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text that `tokens` add to `after`, each piece as soon as its characters are whole."""

    @abstractmethod
    def spelling(self, token: int) -> str:
        """How a chat template writes a special token."""


class ByteTokenizer(Tokenizer):
    """Each byte of UTF-8 is a token."""

    size = 256
    sha256 = hashlib.sha256(b"bytes").hexdigest()

    def encode(self, text: str) -> list[int]:
        return list(text.encode())

    def decode(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        return codecs.iterdecode((bytes([token]) for token in tokens), "utf-8", "replace")

    def spelling(self, token: int) -> str:
        return chr(token)


class JsonTokenizer(Tokenizer):
    """A tokenizer in the format of `tokenizer.json`."""

    def __init__(self, definition: str) -> None:
        import tokenizers

        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"not a tokenizer in the format of tokenizer.json: {error}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        if isinstance(self._tokenizer.model, tokenizers.models.BPE):
            self._tokenizer.model.dropout = None
        self.size = max(self._tokenizer.get_vocab().values(), default=-1) + 1
        self.definition = definition
        self.sha256 = hashlib.sha256(definition.encode()).hexdigest()

    def encode(self, text: str) -> list[int]:
        try:
            if len(text) < LONG_TEXT:
                return list(self._tokenizer.encode(text, add_special_tokens=False).ids)
            # The library takes seconds over a long text, and this thread must stay free to take Ctrl-C.
            pool = ThreadPoolExecutor(1)
            encoded = pool.submit(self._tokenizer.encode_batch_fast, [text], add_special_tokens=False)
            pool.shutdown(wait=False)
            return list(encoded.result()[0].ids)
        except Exception as error:
            raise InputError(f"the tokenizer cannot encode this text: {error}") from error

    def decode(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        # A decoder may drop the space that opens a text, so each piece is decoded behind the one before it.
        before, pending = list(after[-4:]), []
        for token in tokens:
            pending.append(token)
            if not (piece := self._added(before, pending)).endswith("\N{REPLACEMENT CHARACTER}"):
                yield piece
                before, pending = pending if piece else before + pending, []
        if pending:
            yield self._added(before, pending)

    def spelling(self, token: int) -> str:
        return str(self._tokenizer.id_to_token(token) or "")

    def _added(self, before: list[int], tokens: list[int]) -> str:
        known, whole, alone = (str(self._tokenizer.decode(ids, False)) for ids in (before, before + tokens, tokens))
        return whole[len(known) :] if whole.startswith(known) else alone


def read_tokenizer(path: Path) -> Tokenizer:
    definition = read_text(path, LARGEST_FILE)
    try:
        return JsonTokenizer(definition)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
