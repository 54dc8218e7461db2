"""A model: a network, and what turns text into its tokens."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from trinet.core.errors import InputError
from trinet.core.matrix import Matrix
from trinet.model.commitment import weights_sha256
from trinet.model.network import Network, Router, Shape
from trinet.model.text.tokenizer import Tokenizer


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
    start_token: int = 0
    stop_tokens: tuple[int, ...] = (0,)
    chat_template: str | None = None
    router: Router | None = None
    compiled: Compiled | None = None
    rounded_to: int | None = None
    """The planes to which float matrices were rounded as they were read, with nothing to say what that cost."""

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

    def with_tokenizer(self, tokenizer: Tokenizer) -> "Model":
        if tokenizer.size != self.shape.vocabulary:
            raise self._mismatch(tokenizer)
        return replace(self, load_tokenizer=lambda: tokenizer)

    def _mismatch(self, tokenizer: Tokenizer) -> InputError:
        return InputError(f"the tokenizer has {tokenizer.size:,} tokens, and {self.name} has {self.shape.vocabulary:,}")

    @property
    def matrices(self) -> list[Matrix]:
        return self.network.matrices

    @cached_property
    def weights_sha256(self) -> str:
        return weights_sha256(self.network, self.router)


def model_in_words(name: str, rounded_to: int | None) -> str:
    """For a verdict's line. A PASS says nothing of what rounding did to the text."""
    planes = f"{rounded_to} plane{'s' * (rounded_to != 1)}"
    return f"{name} (rounded to {planes}, with no certificate)" if rounded_to else name
