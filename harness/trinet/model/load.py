"""Finds a model and hands it to the reader of its format."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

from trinet.errors import InputError
from trinet.model.tc02 import read_tc02
from trinet.model.types import Model


def bundled_path() -> Path:
    return Path(str(files("trinet_models") / "reference.tc02"))


def load_model(source: str | PathLike[str] | None = None) -> Model:
    """Read a model file, or the bundled model if none is given."""
    if source is None:
        return read_tc02(bundled_path(), "reference.tc02 (bundled)")
    path = Path(source)
    try:
        return read_tc02(path, path.name)
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from error
