"""What a command has already found. Nothing that goes wrong afterwards may turn a bad status into another."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trinet.core.task import Task


class Ending:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._status = 0
        self.task: Task | None = None
        """The running task, which knows of a failed check before the command does."""

    def settle(self, status: int) -> int:
        """Call this before the verdict is shown."""
        self._status = status
        return status

    @property
    def status(self) -> int:
        return 1 if self.task and self.task.failure else self._status

    @property
    def unreported(self) -> str | None:
        """A failed check that the command did not live to show."""
        return str(self.task.failure) if self.task and self.task.failure and not self._status else None


ENDING = Ending()
