"""Opens the float model that is to be compiled."""

from os import PathLike

import numpy as np

from trinet.errors import InputError
from trinet.model.checkpoint import build_model
from trinet.model.load import COMPILED_MANIFEST, locate, open_checkpoint
from trinet.model.types import Model
from trinet.precision.reference import Reference


def open_source(source: str | PathLike[str]) -> tuple[Reference, Model]:
    """Its floats, and the same model rounded to one plane, which has everything that is not a block matrix."""
    try:
        path, name = locate(source)
        if (path / COMPILED_MANIFEST).exists() or path.suffix == ".tc02":
            raise InputError("it is in planes already; give the float model")
        with np.errstate(all="ignore"):
            checkpoint = open_checkpoint(path)
            return Reference.of(checkpoint), build_model(checkpoint, name, planes=1)
    except OSError as error:
        raise InputError(f"cannot read the model {source}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
