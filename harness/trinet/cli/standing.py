"""The certificate's status, as the commands that run a model show it."""

from typing import Any

from trinet.model.types import Model


def standing_of(
    model: Model, positions: int = 0, temperature: float | None = None, chat: bool | None = None
) -> dict[str, Any] | None:
    """None for a model that was not compiled, which is spared the imports."""
    if model.compiled is None:
        return None
    from trinet.precision.standing import Use, check_certificate

    return check_certificate(model.compiled.folder, Use(model, positions, temperature, chat))._asdict()


def standing_line(standing: dict[str, Any] | None) -> list[str]:
    return [f"precision {standing['status']}: {'; '.join(standing['reasons'])}"] if standing else []
