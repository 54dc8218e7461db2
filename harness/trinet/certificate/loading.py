"""Opens a model for use, unless its certificate says not to."""

from os import PathLike

from trinet.core.errors import InputError
from trinet.model.formats.options import Layout
from trinet.model.load import DEFAULT_PLANES, read_model
from trinet.model.network import Gate
from trinet.model.types import Model


def load_model(
    source: str | PathLike[str] | None = None,
    planes: int = DEFAULT_PLANES,
    level: int | str | None = None,
    *,
    ignore_certificate: bool = False,
    gate: Gate | None = None,
    i2s_layout: Layout | None = None,
) -> Model:
    """As `read_model`, but a compiled model that is REVOKED or UNSAT raises `InputError`."""
    model = read_model(source, planes, level, gate=gate, i2s_layout=i2s_layout)
    if model.compiled and not ignore_certificate:
        from trinet.certificate.check import refusal_of

        if refusal := refusal_of(model.compiled.folder, model):
            raise InputError(f"{model.name} is {refusal}; --ignore-certificate uses it all the same")
    return model
