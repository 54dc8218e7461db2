"""Decides how threads are used.

Left to itself, BLAS shares out only the products, and its threads spin while they wait, which is slow on a busy
machine. A sequence a thread shares out the integer steps too.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from trinet.model.types import Shape

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8
SMALL_MATRIX = 1 << 19


def threads_for(shape: Shape) -> AbstractContextManager[object]:
    """Holds BLAS to one thread for a model whose matrices are too small to repay a second."""
    return _blas().limit(limits=1) if shape.width * shape.feed_forward < SMALL_MATRIX else nullcontext()


def map_in_order(
    function: Callable[[Item], Result], items: Sequence[Item], parallel: bool
) -> Generator[Result, None, None]:
    """Uses as many threads as BLAS was allowed, and holds BLAS to one until the generator is closed."""
    blas = _blas()
    threads = min(max((library["num_threads"] for library in blas.info()), default=1), len(items), MOST_THREADS)
    if threads < 2 or not parallel:
        yield from map(function, items)
        return
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            # Waiting before each new item keeps memory flat, and leaves little to finish after an error.
            done = [running.popleft().result()] if len(running) == threads else []
            running.append(pool.submit(function, item))
            yield from done
        while running:
            yield running.popleft().result()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
