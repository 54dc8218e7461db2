"""Files that a command writes as its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from trinet.core.errors import InputError


def require_suffix(option: str, path: Path, *suffixes: str) -> None:
    """For a file that may be replaced, so that a slip cannot cost a log, a key or a model."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{option} is {path}; name a file that ends in {suffixes[0]}")


def require_writable(path: Path) -> None:
    with _naming(path):
        TemporaryDirectory(prefix=".trinet-", dir=path.parent).cleanup()


@contextmanager
def whole_file(path: Path) -> Iterator[BytesIO]:
    """The file gets all of the buffer or stays as it was. A folder that cannot be written is refused at once."""
    with _naming(path):
        staging = TemporaryDirectory(prefix=".trinet-", dir=path.parent)
    with staging as folder:
        yield (content := BytesIO())
        with _naming(path):
            (draft := Path(folder, "draft")).write_bytes(content.getvalue())
            draft.replace(path)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
