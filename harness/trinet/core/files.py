"""Reads a text file of bounded size."""

from functools import partial
from itertools import islice
from pathlib import Path

from trinet.core.errors import InputError

BLOCK = 1 << 16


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
