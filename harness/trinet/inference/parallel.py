"""Decides how threads are used.

Left to itself, BLAS shares out only the products, and its threads spin while they wait, which is slow on a busy
machine. A sequence a thread shares out the integer steps too.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from trinet.model.network import Shape

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8
SMALL_MATRIX = 1 << 19


class _OneBlasThread:
    """BLAS's thread count belongs to the process, so the first to enter sets it and the last to leave resets it."""

    def __init__(self) -> None:
        self._lock, self._users, self._usual = Lock(), 0, 1
        self._limit: Any = None

    def usual(self) -> int:
        with self._lock:
            return self._usual if self._users else _blas_threads()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._usual, self._limit = _blas_threads(), _blas().limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


_ONE_BLAS_THREAD = _OneBlasThread()


def threads_for(shape: Shape) -> AbstractContextManager[object]:
    """Holds BLAS to one thread for a model whose matrices are too small to repay a second."""
    return _ONE_BLAS_THREAD if shape.width * shape.feed_forward < SMALL_MATRIX else nullcontext()


def map_in_order(
    function: Callable[[Item], Result], items: Sequence[Item], parallel: bool
) -> Generator[Result, None, None]:
    """Uses as many threads as BLAS was allowed, and holds BLAS to one until the generator is closed."""
    threads = min(_ONE_BLAS_THREAD.usual(), len(items), MOST_THREADS)
    if threads < 2 or not parallel:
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
    return ThreadpoolController().select(user_api="blas")
