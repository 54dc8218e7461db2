"""Finds a model and hands it to the reader of its format. Readers are imported on use, to keep start-up short."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.resources import files
from os import PathLike
from pathlib import Path

import numpy as np

from trinet.core.errors import InputError
from trinet.core.matrix import PackedMatrix
from trinet.core.numeric_contract import CONTRACT
from trinet.model.formats import COMPILED_MANIFEST, tc02
from trinet.model.formats.options import GgufOptions, Layout
from trinet.model.formats.stored import Rounded, StoredModel, build_model, read_matrix, round_model
from trinet.model.network import Gate
from trinet.model.types import Model

DEFAULT_PLANES = 5
LARGE_MODEL = 1 << 25
"""From this many block weights on, a model is held packed, and kept in the cache."""
GGUF_MAGIC = b"GGUF"
HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<file>\w[\w./-]*))?", re.ASCII)
FILE_SUFFIXES = (".tc02", ".gguf", ".safetensors", ".bin")


def bundled_path() -> Path:
    return Path(str(files("trinet_models") / "reference.tc02"))


def read_model(
    source: str | PathLike[str] | None = None,
    planes: int = DEFAULT_PLANES,
    level: int | str | None = None,
    *,
    gate: Gate | None = None,
    i2s_layout: Layout | None = None,
) -> Model:
    """Read a model file, a folder or a Hugging Face name, or the bundled model if none is given.

    Matrices that are not ternary are rounded to `planes` planes. A `Path` is never looked up on the Hub.
    Of a compiled model, `level` chooses a level by its number, or "routed", in place of the compiler's choice.
    `gate` and `i2s_layout` are for a GGUF file that does not show its own.
    """
    options = GgufOptions(gate, i2s_layout)
    if (gate or i2s_layout) and not _is_gguf(source):
        raise InputError("--gate and --i2s-layout are for a GGUF file")
    if not isinstance(planes, int) or not 1 <= planes <= CONTRACT.plane_limit:
        raise InputError(f"planes is {planes}, outside 1..{CONTRACT.plane_limit}")
    if source is not None and os.path.isfile(Path(source, COMPILED_MANIFEST)):  # noqa: PTH113  (never raises)
        from trinet.model.formats.compiled import read_compiled

        return read_compiled(Path(source), locate(source)[1], level)
    if level is not None:
        raise InputError("only a model from `trinet compile` has levels")
    if source is None:
        return tc02.read_tc02(bundled_path(), "reference.tc02 (bundled)")
    with naming(source):
        path, name = locate(source)
        if _magic(path) == tc02.MAGIC:
            return tc02.read_tc02(path, name)
        # A local model's name has no slash.
        options = replace(options, publisher=name.partition("/")[0] if "/" in name else "")
        stored = open_stored(path, options)
        return build_model(stored, name, _rounded(stored, path, planes, options))


def _is_gguf(source: str | PathLike[str] | None) -> bool:
    if source is None:
        return False
    with naming(source):
        return _magic(locate(source)[0]) == GGUF_MAGIC


def _rounded(stored: StoredModel, path: Path, planes: int, options: GgufOptions) -> Rounded:
    if stored.shape.layers * sum(rows * columns for rows, columns in stored.shape.matrices().values()) < LARGE_MODEL:
        return round_model(stored, planes)
    from trinet.model.store import kept

    folder = path if path.is_dir() else path.parent if path.suffix == ".safetensors" else None
    files = [path, *sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")])] if folder else [path]
    rounded = kept(files, (planes, options), partial(round_model, stored, planes, packed=True))
    for matrix in rounded.network.matrices:
        assert isinstance(matrix, PackedMatrix)
        matrix.comes_from(partial(read_matrix, stored, matrix.layer, matrix.kind, planes))
    return rounded


def source_sha256(source: str | PathLike[str]) -> str:
    """Of a GGUF or safetensors model's files, without reading its tensors."""
    with naming(source):
        return open_stored(locate(source)[0]).sha256()


@contextmanager
def naming(source: str | PathLike[str]) -> Iterator[None]:
    """Any fault in reading the model becomes an `InputError` that names it."""
    try:
        # A weight that is not finite is refused by name, so NumPy need not warn of it as well.
        with np.errstate(all="ignore"):
            yield
    except OSError as error:
        raise InputError(f"cannot read the model {source}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def locate(source: str | PathLike[str]) -> tuple[Path, str]:
    """Where a model is on this machine, once fetched if need be, and the name that reports give it."""
    path = Path(source)
    named = HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    # A mistyped path should not be sent to the Hub.
    if not named or path.exists() or path.parent.exists() or named["repository"].endswith(FILE_SUFFIXES):
        return path, Path(os.path.abspath(path)).name  # noqa: PTH100  (a link keeps its own name)
    from trinet.model.formats.hub import fetch

    return fetch(named["repository"], named["file"]), named[0]


def open_stored(path: Path, options: GgufOptions | None = None) -> StoredModel:
    """A GGUF or safetensors model's tensors, before any rounding."""
    if (magic := _magic(path)) == GGUF_MAGIC:
        from trinet.model.formats.gguf_file import GgufFile

        return GgufFile(path, options or GgufOptions())
    if magic is None or path.suffix == ".safetensors":
        from trinet.model.formats.safetensors_folder import SafetensorsFolder

        return SafetensorsFolder(path) if magic is None else SafetensorsFolder(path.parent, path)
    raise InputError(f"not a TC02 or GGUF model, nor a .safetensors file (it starts with {magic!r})")


def _magic(path: Path) -> bytes | None:
    if path.is_dir():
        return None
    with path.open("rb") as file:
        return file.read(4)
