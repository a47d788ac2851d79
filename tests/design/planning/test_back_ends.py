import os
import subprocess
import sys
import time
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest

import pymc_bftest as bft
from references.model_pairs import regression

analyse = partial(bft.design_analysis, random_seed=1, progressbar=False)


def tables():
    def simulate(rng, n):
        return rng.normal(0.3, 1, n)

    pair = bft.design.ModelPair(partial(regression, extra=2))
    plans = [
        analyse(bft.design.TTest(), truth=0.4, n=[10, 40], n_sims=3000),
        analyse(bft.design.TTest(), truth=0.4, n=[10, 40], n_sims=3000, sequential=True),
        analyse(lambda x: bft.ttest(x), simulate, n=[10, 20], n_sims=10),
        analyse(pair, truth={"b": 0.3}, n=[10, 20], n_sims=4),
        analyse(bft.design.VariableSelection(4), truth=[0.5], n=30, n_sims=4),
        bft.calibrate(bft.design.ZTest(), n=5, random_seed=1),
    ]
    return [plan.summary() for plan in plans]


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


def processes_used():
    plan = analyse(lambda data: os.getpid(), lambda rng, n: None, n=1, n_sims=40)
    return set(np.exp(plan.log_bf).round().ravel())


def test_a_back_end_that_returns_only_whole_lists_gives_the_same_table():
    def plan():
        return analyse(lambda x: bft.ttest(x), lambda rng, n: rng.normal(size=n), [9, 20], 30)

    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        found = plan()
    assert_same([found.summary()], [plan().summary()])


@pytest.fixture(scope="module")
def serial():
    return tables()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_local_back_ends_give_the_same_tables(backend, serial):
    with joblib.parallel_config(backend=backend, n_jobs=2):
        assert_same(tables(), serial)
        assert (os.getpid() in processes_used()) == (backend == "threading")


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_tables(serial):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, **local
        ) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_same(tables(), serial)
        assert processes_used() <= set(client.run(os.getpid).values())


SCRIPT = """
import sys, time
import pymc_bftest as bft

calls = 0

def simulate(rng, n):
    global calls
    calls += 1
    if calls > 80:
        open(sys.argv[1] + ".halfway", "w").close()
        time.sleep(600)
    return rng.normal(0.3, 1, n)

bft.design_analysis(bft.ttest, simulate, [10, 20], 80, checkpoint=sys.argv[1], random_seed=1)
"""


def test_a_killed_run_resumes_to_the_same_table(tmp_path):
    child = subprocess.Popen([sys.executable, "-c", SCRIPT, tmp_path / "run"])
    try:
        while not (tmp_path / "run.halfway").exists():
            assert child.poll() is None
            time.sleep(0.05)
    finally:
        child.kill()
        child.wait()
    calls = []

    def simulate(rng, n):
        calls.append(n)
        return rng.normal(0.3, 1, n)

    resumed = analyse(bft.ttest, simulate, n=[10, 20], n_sims=80, checkpoint=tmp_path / "run")
    assert 80 <= len(calls) < 90
    assert_same(
        [resumed.summary()], [analyse(bft.ttest, simulate, n=[10, 20], n_sims=80).summary()]
    )


def test_a_run_without_a_seed_resumes_with_its_own(tmp_path):
    run = partial(bft.calibrate, bft.design.TTest(), n=9, n_sims=6000, checkpoint=tmp_path)
    first = run()
    next(tmp_path.glob("*.npz")).unlink()
    assert run().report() == first.report()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_sims": 30}, "differs in n_sims"),
        ({"random_seed": 2}, "differs in random_seed"),
        ({"sequential": True}, "differs in stopping rule"),
        ({"simulate": lambda rng, n: rng.normal(0.5, 1, n)}, "gives other Bayes factors"),
    ],
)
def test_another_run_s_checkpoint_is_refused(change, message, tmp_path):
    arguments = {"simulate": lambda rng, n: rng.normal(0, 1, n), "n": [5, 9], "n_sims": 4}
    analyse(bft.ttest, checkpoint=tmp_path, **arguments)
    with pytest.raises(bft.InputError, match=message):
        analyse(bft.ttest, checkpoint=tmp_path, **arguments | change)


def test_a_file_is_not_a_checkpoint(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(bft.InputError, match="folder of its own"):
        analyse(bft.design.TTest(), n=5, checkpoint=tmp_path / "notes.txt")
