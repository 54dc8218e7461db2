"""How the compiler says what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Step = Callable[[int, int], None]
"""Told what is done, and the total."""
Progress = Callable[[str, str], AbstractContextManager[Step]]
"""Given a stage's name and the unit that it counts in, and held open while the stage runs."""


def unseen(done: int, total: int) -> None:
    """A step that shows nothing."""


def silently(stage: str, unit: str) -> AbstractContextManager[Step]:
    return nullcontext(unseen)
