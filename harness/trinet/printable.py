"""Keeps users' text from acting on a terminal or a page."""


def printable(text: str, keep: str = "") -> str:
    """`text` with each control character that is not in `keep` spelt as an escape."""
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)
