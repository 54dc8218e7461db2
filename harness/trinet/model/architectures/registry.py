"""Finds an architecture among this package's files, by the name that a model gives."""

from importlib import import_module
from pkgutil import iter_modules

from trinet.core.errors import InputError
from trinet.model import architectures
from trinet.model.architectures.block import Architecture


def find_architecture(name: str, in_gguf: bool) -> Architecture:
    files = (file.name for file in iter_modules(architectures.__path__) if file.name not in ("block", "registry"))
    found: list[Architecture] = [import_module(f"{architectures.__name__}.{file}").ARCHITECTURE for file in files]
    known = {alias: each for each in found for alias in (each.gguf_names if in_gguf else [each.model_type])}
    if name not in known:
        raise InputError(f"the architecture {name:.80} is not supported, only {', '.join(known)}")
    return known[name]
