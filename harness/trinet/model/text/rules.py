"""All that a model's files say about text."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from trinet.core.hashing import json_sha256
from trinet.model.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Framing:
    """What goes round a prompt, beside the start token and the chat template."""

    names: dict[str, str | int] = field(default_factory=dict)
    """The special tokens that a template knows by name, such as `eos_token`: each a spelling or an id."""
    end_token: int | None = None
    llama_cpp: bool = False
    """Whether the template gets llama.cpp's variables, and the start and end tokens go round a chat too."""

    @property
    def sha256(self) -> str:
        return json_sha256(asdict(self))


class TextRules(NamedTuple):
    """The fields of a `Model` that have these names."""

    load_tokenizer: Callable[[], Tokenizer]
    start_token: int | None
    stop_tokens: tuple[int, ...]
    chat_template: str | None
    framing: Framing = Framing()


def first_framing(start_token: int | None, stop_tokens: tuple[int, ...]) -> Framing:
    """The names that release 0.1.0 gave a template."""
    end: str | int = stop_tokens[0] if stop_tokens else ""
    return Framing({"bos_token": "" if start_token is None else start_token, "eos_token": end})
