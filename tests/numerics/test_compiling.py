"""Threads and the compile cache."""

import importlib
import sys
import time

import numba
import pytest

from pymc_bftest.distributions.sampling import line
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


@pytest.mark.parametrize("compiler", [compiling.kernel, line.compiled])
def test_kernels_run_where_no_cache_can_be_written(compiler):
    scope = {}
    exec("def double(x): return 2 * x", scope)  # it has no file, so numba finds no folder for it
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(scope["double"], cache=True)
    assert compiler(scope["double"])(2) == 4


def test_a_change_in_an_inlined_callee_is_compiled_afresh(tmp_path, monkeypatch):
    head = "from pymc_bftest.numerics.compiling import inlined, kernel\n"
    caller = "from inner import constant\n@kernel\ndef outer():\n    return constant()\n"
    (tmp_path / "outer.py").write_text(head + caller)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for value, cache_hits in ((1, 0), (1, 1), (22, 0)):
        (tmp_path / "inner.py").write_text(f"{head}@inlined\ndef constant():\n    return {value}\n")
        outer = importlib.import_module("outer").outer
        assert outer() == value and len(outer.stats.cache_hits) == cache_hits
        del sys.modules["outer"], sys.modules["inner"]
