"""Shows the stages of long work on standard error: a line for each, and on a terminal a bar too."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trinet.cli.progress import progress_bar


class Stages:
    def __init__(self) -> None:
        self._started = time.monotonic()

    @contextmanager
    def __call__(self, stage: str, unit: str) -> Iterator[Callable[[int, int], None]]:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        print(f"{minutes:3}:{seconds:02}  {stage}", file=sys.stderr, flush=True)
        with progress_bar(unit) as show:
            yield show
