"""Decides how threads are used. A sequence a thread is best, and BLAS and the kernels then keep to one."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from trinet.core.errors import require_whole

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8


class _OneBlasThread:
    """BLAS's thread count belongs to the process, so the first to enter sets it and the last to leave resets it."""

    def __init__(self) -> None:
        self._lock, self.users, self._usual = Lock(), 0, 1
        self._limit: Any = None

    def usual(self) -> int:
        with self._lock:
            return self._usual if self.users else _blas_threads()

    def __enter__(self) -> None:
        with self._lock:
            if not self.users:
                self._usual, self._limit = _blas_threads(), _blas().limit(limits=1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.users -= 1
            if not self.users:
                self._limit.restore_original_limits()


_ONE_BLAS_THREAD = _OneBlasThread()


def usable_threads() -> int:
    """For one product: each CPU that this process may use, or `TRINET_THREADS`, unless sequences already have them."""
    return 1 if _ONE_BLAS_THREAD.users else _allowed_threads()


@cache
def _allowed_threads() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    stated = os.environ.get("TRINET_THREADS") or str(min(cpus, MOST_THREADS))
    return require_whole("TRINET_THREADS", int(stated) if stated.isdecimal() else None, 1, 256)


def map_in_order(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """Uses as many threads as BLAS was allowed, and holds BLAS to one until the generator is closed."""
    threads = min(_ONE_BLAS_THREAD.usual(), len(items), _allowed_threads())
    if threads < 2:
        yield from map(function, items)
        return
    with _ONE_BLAS_THREAD, ExitStack() as stack:
        pool = ThreadPoolExecutor(threads)
        # Ctrl-C does not wait for the items in hand.
        stack.callback(pool.shutdown, wait=False)
        running: deque[Future[Result]] = deque()
        for item in items:
            # Waiting before each new item keeps memory flat, and leaves little to finish after an error.
            done = [running.popleft().result()] if len(running) == threads else []
            running.append(pool.submit(function, item))
            yield from done
        while running:
            yield running.popleft().result()


def _blas_threads() -> int:
    return int(max((library["num_threads"] for library in _blas().info()), default=1))


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
