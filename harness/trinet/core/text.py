"""Other people's text, made safe to show: no control characters, no keys, and set apart from our own words."""

import os
import re

LONGEST_PROMPT = 1 << 20


def printable(text: str, keep: str = "") -> str:
    """`text` with each control character that is not in `keep` spelt as an escape."""
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)


def quoted(text: str, most: int = 80) -> str:
    """Someone else's words, set apart from ours: in quotes, on one line, and short."""
    shown = printable(" ".join(text.split())).replace('"', "'")
    return f'"{shown[:most]}{"..." * (len(shown) > most)}"'


def quoted_name(name: str, most: int = 40) -> str:
    """A single plain word needs no quotes."""
    return name if len(name) <= most and re.fullmatch(r"[\w.-]+", name) else quoted(name, most)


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
