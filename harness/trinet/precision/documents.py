"""Reads text files as documents, the units that count as independent."""

import glob
import hashlib
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from trinet.errors import InputError
from trinet.inference.scoring import LONGEST_TEXT
from trinet.model.text_file import read_text

Unit = Literal["file", "paragraph", "line"]
Documents = dict[str, str]
"""Texts by their digests, and in that order, which is as good as random and owes nothing to file names."""

SEPARATORS = {"paragraph": r"\n[^\S\n]*\n", "line": r"\n"}
LARGEST_SLICE = 1 << 28


def find_files(patterns: Iterable[str], folder: Path) -> list[Path]:
    paths: list[Path] = []
    for pattern in patterns:
        if "\0" in pattern:
            raise InputError("a file's name holds a NUL")
        names = [pattern] if (folder / pattern).is_file() else glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        if not (found := [folder / name for name in names if (folder / name).is_file()]):
            raise InputError(f"no file matches {folder / pattern}")
        paths += found
    return sorted(set(paths))


def read_documents(paths: Iterable[Path], unit: Unit) -> Documents:
    """Documents that differ only in white space, or in how accents are encoded, count as one."""
    documents, size = {}, 0
    for path in paths:
        text = read_text(path, LARGEST_SLICE)
        if (size := size + len(text)) > LARGEST_SLICE:
            raise InputError(f"with {path}, the texts pass the limit of {LARGEST_SLICE:,} characters")
        for part in [text] if unit == "file" else re.split(SEPARATORS[unit], text):
            if len(part) > LONGEST_TEXT:
                raise InputError(f"{path}: a {unit} is longer than the limit of {LONGEST_TEXT:,} characters a document")
            if words := unicodedata.normalize("NFC", part).split():
                documents[hashlib.sha256(" ".join(words).encode()).hexdigest()] = part.strip("\n")
    return dict(sorted(documents.items()))
