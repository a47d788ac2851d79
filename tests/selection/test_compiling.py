"""Threads and the compile cache."""

import time

import numba
import pytest

from pymc_bftest.distributions.sampling import kernel, line
from pymc_bftest.numerics import compiling


def test_an_interrupt_drops_the_tasks_that_have_not_started():
    started = []

    def task(i):
        started.append(i)
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), compiling.workers(2) as mapper:
        for _ in mapper(task, range(2000)):
            raise KeyboardInterrupt
    assert len(started) < 1000


@pytest.mark.parametrize("compiler", [compiling.kernel, line.compiled, kernel.vectorised])
def test_kernels_run_where_no_cache_can_be_written(compiler):
    scope = {}
    exec("def double(x): return 2 * x", scope)  # it has no file, so numba finds no folder for it
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(scope["double"], cache=True)
    assert compiler(scope["double"])(2) == 4
