"""Writes a compiled model's folder so that it opens only once it is whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trinet.core.errors import InputError
from trinet.model.formats import COMPILED_MANIFEST

PARTIAL = ".partial-"


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder whose files become `out`'s once all are written.

    An empty `out` is filled, not replaced: it may be a mount point or a shell's folder, or have a mode of its own.
    """
    target, suffix = Path(os.path.realpath(out)), PARTIAL + secrets.token_hex(4)
    if os.path.lexists(target) and not _is_empty(target):
        raise InputError(f"{out} exists, and is never overwritten")
    folder = target / suffix if target.exists() else target.with_name(target.name + suffix)
    try:
        folder.mkdir(parents=True)
        yield folder
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            raise InputError(f"cannot write {out}: {error.strerror or error}") from error
        raise
    try:
        _publish(folder, target)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror or error}; the model is kept in {folder}") from error


def _is_empty(target: Path) -> bool:
    """What a killed run left does not count."""
    return target.is_dir() and all(path.name.startswith(PARTIAL) for path in target.iterdir())


def _publish(folder: Path, target: Path) -> None:
    if not target.exists():
        folder.rename(target)
        return
    if not _is_empty(target):
        raise FileExistsError("something else has written to it")
    # Nothing opens the model until its manifest is there.
    for path in sorted(folder.iterdir(), key=lambda path: path.name == COMPILED_MANIFEST):
        path.rename(target / path.name)
    folder.rmdir()
