"""Text to tokens and back."""

import codecs
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Any

from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.text import quoted

LARGEST_FILE = 128 << 20
LONG_TEXT = 1 << 17
BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
LETTER_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(letter): byte for letter, byte in enumerate(sorted(set(range(256)).difference(_VISIBLE)), 256)
}
"""A byte-level vocabulary spells each byte as one visible letter."""

StandIns = Mapping[int, str]
"""A table for `str.translate`, from spare characters to those that they stand for."""
NONE: StandIns = {}


class Tokenizer(ABC):
    size: int
    definition: str
    specials: Mapping[str, int] = {}
    """The tokens that steer a model, by spelling."""
    unknown: int | None = None
    """The one special token that plain text may give."""

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.definition.encode()).hexdigest()

    @abstractmethod
    def encode(self, text: str, stand_ins: StandIns = NONE) -> list[int]:
        """The tokens of `text`, with none added. `stand_ins` are put back only once the special tokens are found."""

    @abstractmethod
    def piece(self, token: int, previous: int) -> bytes:
        """What `token` adds to a text's UTF-8. A padding row adds nothing."""

    def spelling(self, token: int) -> str:
        """How a chat template writes a special token."""
        return self.piece(token, token).decode(errors="replace")

    def decode(self, tokens: Iterable[int], after: Sequence[int] = ()) -> str:
        """The text that `tokens` add to `after`."""
        stream = TextStream(self, after)
        return "".join(map(stream.add, tokens)) + stream.finish()


class TextStream:
    """Gives each character as soon as it is whole. Bytes that make none become U+FFFD."""

    def __init__(self, tokenizer: Tokenizer, after: Sequence[int]) -> None:
        self._tokenizer, self._previous = tokenizer, after[-1] if after else None
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, token: int) -> str:
        previous, self._previous = token if self._previous is None else self._previous, token
        return self._utf8.decode(self._tokenizer.piece(token, previous))

    def finish(self) -> str:
        return self._utf8.decode(b"", final=True)


class ByteTokenizer(Tokenizer):
    """Each byte of UTF-8 is a token."""

    size, definition = 256, "bytes"

    def encode(self, text: str, stand_ins: StandIns = NONE) -> list[int]:
        return list(text.encode())

    def piece(self, token: int, previous: int) -> bytes:
        return bytes([token]) if token < self.size else b""


class IdTokenizer(Tokenizer):
    """For a model with no tokenizer: the text is the tokens' ids."""

    definition = "ids"

    def __init__(self, size: int) -> None:
        self.size = size

    def encode(self, text: str, stand_ins: StandIns = NONE) -> list[int]:
        words = text.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()
        for word in words:
            if not re.fullmatch("[0-9]{1,9}", word) or int(word) >= self.size:
                raise InputError(
                    f"the model has no tokenizer, and {quoted(word, 20)} is not an id below {self.size:,}: "
                    'give ids, as in "5 17 9", or --tokenizer FILE'
                )
        return list(map(int, words))

    def piece(self, token: int, previous: int) -> bytes:
        return b" %d" % token


class JsonTokenizer(Tokenizer):
    """A tokenizer in the format of `tokenizer.json`."""

    def __init__(self, definition: str) -> None:
        self.definition = definition
        self.library = library = self._load()
        self._added = library.get_added_tokens_decoder()
        self.size = max(library.get_vocab().values(), default=-1) + 1
        self.specials = {added.content: token for token, added in self._added.items() if added.special}
        self.unknown = library.token_to_id(getattr(library.model, "unk_token", None) or "<unk>")
        self._decoder = library.decoder.__getstate__().decode() if library.decoder else ""

    def encode(self, text: str, stand_ins: StandIns = NONE) -> list[int]:
        if text.translate(stand_ins) == text:
            return ids_from(self.library, text)
        library, mark, originals = self._twinned
        marked = any_of(self.specials).sub(lambda found: mark + found[0], text).translate(stand_ins)
        return [originals.get(token, token) for token in ids_from(library, marked)]

    def piece(self, token: int, previous: int) -> bytes:
        spelt, decode = self.spelling(token), self.library.decode
        if '"ByteLevel"' in self._decoder:
            return letter_bytes(spelt)
        if '"ByteFallback"' in self._decoder and (byte := BYTE_TOKEN.fullmatch(spelt)):
            return bytes.fromhex(byte[1])
        # A decoder may drop the space that opens a text, so the token is decoded behind another.
        before = [previous if self.spelling(previous) else token]
        return str(decode([*before, token], False))[len(decode(before, False)) :].encode()

    def spelling(self, token: int) -> str:
        return str(self.library.id_to_token(token) or "")

    @cached_property
    def _twinned(self) -> tuple[Any, str, dict[int, int]]:
        """A copy that reads a special token only behind a mark. The library has no other way to read some of them."""
        from tokenizers import AddedToken

        library, mark = self._load(), f"\ufdd0{token_hex()}"
        library.encode_special_tokens = True
        edges = {spelt: self._added[token] for spelt, token in self.specials.items()}
        library.add_tokens(
            [AddedToken(mark + spelt, lstrip=a.lstrip, rstrip=a.rstrip, normalized=False) for spelt, a in edges.items()]
        )
        originals = {library.token_to_id(mark + spelt): token for spelt, token in self.specials.items()}
        return library, mark, originals

    def _load(self) -> Any:
        import tokenizers

        with as_bad_input("not a tokenizer in the format of tokenizer.json"):
            library = tokenizers.Tokenizer.from_str(self.definition)
        library.no_truncation()
        library.no_padding()
        if isinstance(library.model, tokenizers.models.BPE):
            library.model.dropout = None
        return library


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    """Finds the longest of these that starts at each place."""
    return re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")


def letter_bytes(spelt: str) -> bytes:
    """An added token need not be spelt in a byte-level vocabulary's letters."""
    return bytes(map(LETTER_BYTES.__getitem__, spelt)) if LETTER_BYTES.keys() >= set(spelt) else spelt.encode()


def ids_from(library: Any, text: str) -> list[int]:
    """`library` is a tokenizer of the `tokenizers` package."""
    with as_bad_input("the tokenizer cannot encode this text"):
        if len(text) < LONG_TEXT:
            return list(library.encode(text, add_special_tokens=False).ids)
        # The library takes seconds over a long text, and this thread must stay free to take Ctrl-C.
        pool = ThreadPoolExecutor(1)
        encoded = pool.submit(library.encode_batch_fast, [text], add_special_tokens=False)
        pool.shutdown(wait=False)
        return list(encoded.result()[0].ids)


@contextmanager
def as_bad_input(problem: str) -> Iterator[None]:
    """The library raises nothing narrower than `Exception`, and its panics are not even that."""
    try:
        yield
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:
        raise InputError(f"{problem}: {error}") from error


def read_tokenizer(path: Path, adapt: Callable[[str], str] = str) -> Tokenizer:
    definition = read_text(path, LARGEST_FILE)
    try:
        return JsonTokenizer(adapt(definition))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
