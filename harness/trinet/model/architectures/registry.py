"""Finds an architecture among this package's files, by the name that a model gives."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from trinet.core.errors import InputError
from trinet.model import architectures
from trinet.model.architectures.block import Architecture


def find_architecture(name: str, in_gguf: bool, classes: Sequence[str] = ()) -> Architecture:
    files = (file.name for file in iter_modules(architectures.__path__) if file.name not in ("block", "registry"))
    found: list[Architecture] = [import_module(f"{architectures.__name__}.{file}").ARCHITECTURE for file in files]
    # One that the classes name comes last, and so takes its `model_type`.
    found = [each for each in found if not each.model_class] + [each for each in found if each.model_class in classes]
    known = {alias: each for each in found for alias in (each.gguf_names if in_gguf else [each.model_type])}
    if name not in known:
        raise InputError(f"the architecture {name:.80} is not supported, only {', '.join(known)}")
    return known[name]
