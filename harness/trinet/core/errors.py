"""The errors that a user can meet, each with the exit status that it stands for."""

import math
from numbers import Integral


class TrinetError(Exception):
    """A failure whose message names its cause in one line."""

    exit_status: int


class CheckError(TrinetError):
    """An answer failed a check."""

    exit_status = 1


class InputError(TrinetError):
    """A file, an option or a port cannot be used as given."""

    exit_status = 2


class ContextError(InputError):
    """A prompt and its reply would not fit the model's context."""


class LinkError(TrinetError):
    """The link broke, so the work is incomplete. This says nothing about the node's honesty."""

    exit_status = 3


EXIT_STATUS = {"pass": 0, "fail": CheckError.exit_status, "incomplete": LinkError.exit_status}


def require_whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"of at least {least}" if most == math.inf else f"in {least:,}..{most:,}"
        raise InputError(f"{name} must be a whole number {bounds}")
    return int(value)


def why_stopped(error: BaseException) -> str:
    """Whatever ended some work, in a line."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return str(error) or type(error).__name__
