"""Reads a text file of bounded size."""

from functools import partial
from itertools import islice
from pathlib import Path

from trinet.core.errors import InputError

BLOCK = 1 << 16


def read_text(path: Path, limit: int) -> str:
    """The file's UTF-8 text, of at most `limit` characters, without a byte-order mark and with `\\n` line ends."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            # One read would reserve room for the whole limit, which a small file should not pay for.
            text = "".join(islice(iter(partial(file.read, BLOCK), ""), limit // BLOCK + 1))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: holds a NUL, so it is not UTF-8 text; save it as UTF-8")
    if len(text) > limit:
        raise InputError(f"{path}: longer than the limit of {limit:,} characters")
    return text
