"""Keeps users' text from acting on a terminal or a page."""

import re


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
