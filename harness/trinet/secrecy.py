"""Keeps a key that was typed in the wrong place out of every message."""

import os
import re

_KEY_LIKE = re.compile(
    r"(?:(?:0x|\\x)?[0-9a-f][\s:,_-]{0,2}){20,}|-----.*|MC4CAQAw\S*|[a-z0-9+/]{21,}==", re.IGNORECASE | re.DOTALL
)


def without_keys(text: str) -> str:
    """What someone typed, less whatever could be a key, however it is spaced and even with digits missing."""
    return _KEY_LIKE.sub(lambda found: "(a key, which belongs in a file)" + " " * found[0].endswith(" "), text)


def is_typed_key(path: str | os.PathLike[str]) -> bool:
    """Whether a key seems to stand where the name of its file should."""
    rest = without_keys(typed := os.fspath(path))
    return rest != typed and os.sep not in rest and not os.path.lexists(path)
