"""How kernels are compiled, and run on several cores."""

import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
from numba.extending import is_jitted

type Mapper = Callable[..., Iterator[Any]]

# Reordering sums lets loops vectorise. Infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use. Numba caches beside the source, or else in the user's cache folder."""

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba names its cache files after the function, and checks only the function's own file.
        function.__qualname__ += f"_{_source_checksum(function):x}"
        try:
            return numba.njit(function, cache=True, **options)
        except RuntimeError:  # no folder at all is writable
            return numba.njit(function, **options)

    return decorate


def _source_checksum(function: Any) -> int:
    """Of the function's module, and of every module whose compiled functions it can reach."""
    modules = {function.__code__.co_filename: function.__globals__}
    pending = list(modules.values())
    while pending:
        for callee in (value.py_func for value in pending.pop().values() if is_jitted(value)):
            if (file := callee.__code__.co_filename) not in modules:
                modules[file] = callee.__globals__
                pending.append(callee.__globals__)
    return zlib.crc32(b"".join(p.read_bytes() for p in map(Path, sorted(modules)) if p.is_file()))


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
