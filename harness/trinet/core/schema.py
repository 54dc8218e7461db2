"""The one way that outside data is checked: against a type, by msgspec."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from trinet.core.errors import InputError
from trinet.core.files import read_text

LARGEST_SETTINGS = 16 << 20
Kind = TypeVar("Kind")
Moment = Annotated[datetime, Meta(tz=True)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every stored or user-written structure."""


def from_json(text: str | bytes, kind: type[Kind], problem: str) -> Kind:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{problem}: {error!s:.200}") from error


def from_data(data: object, kind: type[Kind], problem: str) -> Kind:
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(f"{problem}: {error!s:.200}") from error


def to_data(record: object) -> Any:
    """As JSON holds it. NumPy's numbers become Python's."""
    return msgspec.to_builtins(record, enc_hook=lambda number: number.item())


def setting(settings: Mapping[str, Any], key: str, kind: type[Kind], default: Kind | None = None) -> Kind:
    """One value of a model's metadata. Without a default, it is required."""
    if (value := default if settings.get(key) is None else settings[key]) is None:
        raise InputError(f"the setting {key} is missing")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"the setting {key} is {value}")
    return from_data(value, kind, f"the setting {key} is {value!r:.40}")


def read_settings(path: Path) -> dict[str, Any]:
    """One of a model's JSON files, or nothing if it is absent."""
    if not path.is_file():
        return {}
    # Python's own parser, since transformers writes NaN and Infinity.
    try:
        settings = json.loads(read_text(path, LARGEST_SETTINGS))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}") from error
    return from_data(settings, dict[str, Any], f"{path.name} is not a JSON object")
