"""Results, messages and progress. Trouble with standard error must not change how a command ends."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from trinet.core.text import printable


def tell(*lines: str) -> None:
    with suppress(OSError):
        print(*map(printable, lines), sep="\n", file=sys.stderr)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def warn(message: str) -> None:
    tell(f"trinet: {message}")


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with what is done and the total. Only a terminal shows anything."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    counts = TextColumn("{task.completed:,} of {task.total:,} {task.description}, {task.fields[rate]:,.0f}/s,")
    columns = BarColumn(), counts, TimeRemainingColumn(), TextColumn("left")
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(unit, total=0, rate=0, visible=False)

        def update(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total, rate=done / (bar.tasks[0].elapsed or 1), visible=True)

        yield update


def spinner(message: str) -> AbstractContextManager[object]:
    """For a wait whose length is not known. Only a terminal shows anything."""
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(message)


def duration(seconds: float) -> str:
    units = ("days", 86_400), ("h", 3600), ("min", 60), ("s", 0.5)
    name, size = next(((name, max(size, 1)) for name, size in units if seconds >= 2 * size), ("ms", 1e-3))
    return f"{float(f'{seconds / size:.2g}'):,g} {name}"


def aligned(rows: Sequence[Sequence[str]], left: int = 0) -> list[str]:
    """As a table, whose first `left` columns are set to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(widths[at]) if at < left else cell.rjust(widths[at]) for at, cell in enumerate(row))
        for row in rows
    ]


class Stages:
    def __init__(self) -> None:
        self._started = time.monotonic()

    @contextmanager
    def __call__(self, stage: str, unit: str) -> Iterator[Callable[[int, int], None]]:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        print(f"{minutes:3}:{seconds:02}  {stage}", file=sys.stderr, flush=True)
        with progress_bar(unit) as show:
            yield show
