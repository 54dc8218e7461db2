"""A model: a network, and what turns text into its tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from trinet.core.errors import InputError
from trinet.core.matrix import Matrix
from trinet.model.commitment import weights_sha256
from trinet.model.network import Network, Router, Shape
from trinet.model.text.rules import Framing, TextRules
from trinet.model.text.tokenizer import IdTokenizer, Tokenizer

MOST_PADDING = 4096
"""Rows past a given tokenizer's last token. With more, or more than a quarter, it is another model's tokenizer."""


class Compiled(NamedTuple):
    """Where a compiled model came from."""

    folder: Path
    top_sha256: str
    """Of the top level's weights, whichever level is run."""


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    sha256: str
    """Of the file or files that the model was read from."""
    network: Network
    context: int
    load_tokenizer: Callable[[], Tokenizer]
    """Called only for work on text."""
    start_token: int | None = 0
    """What goes before a plain text, if the model takes anything."""
    stop_tokens: tuple[int, ...] = (0,)
    chat_template: str | None = None
    framing: Framing = field(default_factory=Framing)
    router: Router | None = None
    compiled: Compiled | None = None
    rounded_to: int | None = None
    """The planes to which float matrices were rounded as they were read, with nothing to say what that cost."""
    first_edition: TextRules | None = None
    """The text rules as release 0.1.0 read them, for its logs. None if they are today's."""

    @property
    def shape(self) -> Shape:
        return self.network.shape

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = self.load_tokenizer()
        # A model may pad its own vocabulary with rows that no text reaches.
        if tokenizer.size > self.shape.vocabulary:
            raise self._mismatch(tokenizer)
        return tokenizer

    @property
    def chats(self) -> bool:
        """Whether it has a chat template, and a tokenizer to read that with."""
        return bool(self.chat_template) and not isinstance(self.tokenizer, IdTokenizer)

    def with_tokenizer(self, tokenizer: Tokenizer) -> "Model":
        if not 0 <= self.shape.vocabulary - tokenizer.size <= min(self.shape.vocabulary // 4, MOST_PADDING):
            raise self._mismatch(tokenizer)
        return self._overridden(load_tokenizer=partial(_itself, tokenizer))

    def with_start_token(self, token: int) -> "Model":
        framing = self.framing
        if self.chat_template and token != self.start_token:
            framing = replace(framing, names=framing.names | {"bos_token": token})
        return self._overridden(start_token=token, framing=framing)

    def with_stop_tokens(self, tokens: Sequence[int]) -> "Model":
        return self._overridden(stop_tokens=tuple(tokens))

    def as_first_read(self) -> "Model":
        """With the text rules of release 0.1.0."""
        return replace(self, **self.first_edition._asdict()) if self.first_edition else self

    def _overridden(self, **rules: Any) -> "Model":
        return replace(self, **rules, first_edition=self.first_edition and self.first_edition._replace(**rules))

    def _mismatch(self, tokenizer: Tokenizer) -> InputError:
        return InputError(f"the tokenizer has {tokenizer.size:,} tokens, and {self.name} has {self.shape.vocabulary:,}")

    @property
    def matrices(self) -> list[Matrix]:
        return self.network.matrices

    @cached_property
    def planes(self) -> int:
        """The most that any matrix has."""
        return max(matrix.planes for matrix in self.matrices)

    @cached_property
    def weights_sha256(self) -> str:
        return weights_sha256(self.network, self.router)


def _itself(tokenizer: Tokenizer) -> Tokenizer:
    return tokenizer


def model_in_words(name: str, rounded_to: int | None) -> str:
    """For a verdict's line. A PASS says nothing of what rounding did to the text."""
    planes = f"{rounded_to} plane{'s' * (rounded_to != 1)}"
    return f"{name} (rounded to {planes}, with no certificate)" if rounded_to else name
