"""Reads text files as documents, the units that count as independent, and finds those that nearly copy another."""

import glob
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trinet.compiler.contract.terms import Unit
from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.inference.scoring import LONGEST_TEXT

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


RUN_TOKENS = 8
SKETCH_RUNS = 64
SHARED = 0.8
MULTIPLIERS = np.full(RUN_TOKENS, 0x9E3779B97F4A7C15, np.uint64).cumprod()


class Originals:
    """Knows a document by the runs of its tokens that have the least hashes, a sample that a copy shares."""

    def __init__(self) -> None:
        self._sketches: dict[str, set[int]] = {}
        self._first_holders: dict[int, str] = {}

    def of(self, key: str, tokens: Sequence[int]) -> str:
        """The key of an earlier document that this one nearly copies, or else its own."""
        if key in self._sketches or len(tokens) < RUN_TOKENS:
            return key
        hashes = sliding_window_view(np.array(tokens, np.uint64), RUN_TOKENS) @ MULTIPLIERS
        sketch = set(np.unique(hashes)[:SKETCH_RUNS].tolist())
        for other in sorted({self._first_holders[run] for run in sketch if run in self._first_holders}):
            if len(sketch & self._sketches[other]) >= SHARED * max(len(sketch), len(self._sketches[other])):
                return other
        self._sketches[key] = sketch
        for run in sketch:
            self._first_holders.setdefault(run, key)
        return key
