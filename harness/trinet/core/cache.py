"""The folder for what can be made again: compiled kernels, and large models in packed form."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_cache_path

SOURCE = Path(__file__).parents[1]


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("TRINET_CACHE") or user_cache_path("trinet"), name)


def source_sha256(packages: Iterable[str]) -> str:
    """Names what these packages made, so that no other version of them can use it."""
    files = sorted(file for package in packages for file in (SOURCE / package).rglob("*.py"))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()
