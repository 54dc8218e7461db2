"""What a user may have to say about a GGUF file, because the file does not."""

from dataclasses import dataclass
from typing import Literal, get_args

from trinet.core.errors import InputError
from trinet.model.network import Gate

Layout = Literal["x86", "arm", "rows"]


@dataclass(frozen=True)
class GgufOptions:
    gate: Gate | None = None
    i2s_layout: Layout | None = None
    publisher: str = ""
    """The owner of its repository, if it came from the Hub."""

    def __post_init__(self) -> None:
        for value, kind in (self.gate, Gate), (self.i2s_layout, Layout):
            if value not in (None, *get_args(kind)):
                raise InputError(f"{value!r:.40} is not one of {', '.join(get_args(kind))}")
