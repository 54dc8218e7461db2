"""What a user may have to say about a GGUF file, because the file does not."""

from typing import Literal

from trinet.core.schema import Record
from trinet.model.network import Gate

Layout = Literal["x86", "arm", "rows"]


class GgufOptions(Record, frozen=True):
    gate: Gate | None = None
    i2s_layout: Layout | None = None
    publisher: str = ""
    """The owner of its repository, if it came from the Hub."""
