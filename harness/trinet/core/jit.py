"""How kernels are compiled, and how they reach memory that Python holds for them."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from trinet.core.cache import cache_folder, source_sha256
from trinet.core.errors import InputError

SCIPY_BLAS = "scipy.linalg.cython_blas"
SEAL, CACHED = "sha256", "*.nb[ic]"
Function = TypeVar("Function", bound=Callable[..., Any])
Record = Any
"""One element of a structured array, whose fields Numba gives as attributes."""
int64: Callable[[int], int] = np.int64  # type: ignore[assignment]
"""For a constant argument, which Numba would otherwise compile its callee again for."""


def kernel(function: Function) -> Function:
    """A loop that only other kernels call. No divisor in one can be zero, so none is checked."""
    return cast(Function, numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))


def entry(signature: str) -> Callable[[Function], Function]:
    """A loop that Python calls, without the GIL. It is compiled once, and then comes from the cache if that is whole.

    Numba's own check sees neither damage nor a change to a callee's file, and either would give wrong numbers.
    Its callees must lie in its own package, or in `core`.
    """

    def compiled(function: Function) -> Any:
        build = partial(numba.njit, signature, error_model="numpy", nogil=True, no_cfunc_wrapper=True)
        package = function.__module__.removeprefix("trinet.").partition(".")[0]
        folder = cache_folder(f"kernels/{source_sha256(['core', package])[:16]}/{function.__name__}")
        if numba.config.DISABLE_JIT:
            raise InputError("NUMBA_DISABLE_JIT is set, and trinet's kernels run only when compiled; unset it")
        try:
            with _checked(folder) as usable, _cached_in(usable), _without_scipy():
                loop = build(cache=True)(function)
                if loop.stats.cache_misses:
                    (usable / SEAL).write_bytes(_digest(usable))
        except OSError:
            return build()(function)
        return loop

    return compiled


@contextmanager
def _cached_in(folder: Path) -> Iterator[None]:
    """The user's own settings of Numba would put a kernel where nothing checks it."""
    settings, ours = vars(numba.config), {"CACHE_DIR": str(folder), "CACHE_LOCATOR_CLASSES": ""}
    usual = {name: settings.get(name) for name in ours}
    settings.update(ours)
    try:
        yield
    finally:
        settings.update(usual)


@contextmanager
def _without_scipy() -> Iterator[None]:
    """Numba would load SciPy's BLAS, which no kernel uses. It is slow to start, and under a memory cap it can hang."""
    sys.modules.setdefault(SCIPY_BLAS, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules.get(SCIPY_BLAS, sys) is None:
            del sys.modules[SCIPY_BLAS]


@contextmanager
def _checked(folder: Path) -> Iterator[Path]:
    """A folder whose kernels, if it has any, are whole. Numba reads from none that it cannot write to."""
    is_whole = (folder / SEAL).is_file() and (folder / SEAL).read_bytes() == _digest(folder)
    if is_whole and not os.access(folder, os.W_OK):
        with TemporaryDirectory() as scratch:
            for file in folder.rglob(CACHED):
                (copy := scratch / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
            yield Path(scratch)
        return
    if not is_whole:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()
    yield folder


def _digest(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(folder.rglob(CACHED)))).digest()


def record(fields: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in fields.split()])


def address(array: NDArray[Any] | None) -> int:
    """The caller keeps the array alive. None is 0."""
    return 0 if array is None else array.ctypes.data


@intrinsic
def pointer(_: Any, at: Any) -> Any:
    return numba.types.voidptr(at), lambda context, builder, signature, args: builder.inttoptr(
        args[0], context.get_value_type(signature.return_type)
    )


@kernel
def view(at: int, size: int, dtype: Any) -> Any:
    return numba.carray(pointer(at), size, dtype)
