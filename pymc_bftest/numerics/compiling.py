"""How kernels are compiled, and run on several cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numba

type Mapper = Callable[..., Iterator[Any]]

# Reordering sums lets loops vectorise. Infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use. Numba caches beside the source, or else in the user's cache folder."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(function, cache=True, **options)
        except RuntimeError:  # no folder at all is writable
            return numba.njit(function, **options)

    return decorate


kernel = cached(**_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile as a part of each kernel that calls it."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


@contextmanager
def workers(cores: int | None) -> Iterator[Mapper]:
    """Yield a ``map`` over threads. Tasks are short, so Ctrl-C takes effect at once."""
    cores = cores or min(numba.config.NUMBA_NUM_THREADS, 8)
    if cores == 1:
        yield map
        return
    pool = ThreadPoolExecutor(cores)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
