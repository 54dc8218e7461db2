"""Reads a text file of bounded size."""

import json
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from trinet.core.errors import InputError
from trinet.core.schema import from_data

BLOCK = 1 << 16
LARGEST_SETTINGS = 16 << 20


def read_text(path: Path | None, limit: int) -> str:
    """UTF-8 text of at most `limit` characters, with no byte-order mark and `\\n` line ends. None is standard input."""
    name = path or "standard input"
    try:
        with open(path or 0, encoding="utf-8-sig", closefd=bool(path)) as file:
            # One read would reserve room for the whole limit, which a small file should not pay for.
            text = "".join(islice(iter(partial(file.read, BLOCK), ""), limit // BLOCK + 1))
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{name}: holds a NUL, so it is not UTF-8 text; save it as UTF-8")
    if len(text) > limit:
        raise InputError(f"{name}: longer than the limit of {limit:,} characters")
    return text


def read_settings(path: Path) -> dict[str, Any]:
    """One of a model's JSON files, or nothing if it is absent."""
    if not path.is_file():
        return {}
    # Python's own parser, since transformers writes NaN and Infinity.
    try:
        settings = json.loads(read_text(path, LARGEST_SETTINGS))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}") from error
    return from_data(settings, dict[str, Any], f"{path.name} is not a JSON object")
