"""The time of our import, and of every public call: first, repeated, and on ten times the input.

Run ``python -m benchmarks.calls [case ...]``. Each case gets a new process and empty compile
caches. Times are CPU seconds on one thread.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import pymc_bftest as bft

IMPORT_LIMIT = 0.3
IMPORTS = """
import time, pymc
start = time.process_time()
import pymc_bftest as bft
bare = time.process_time()
for name in bft.__all__:
    getattr(bft, name)
print(bare - start, time.process_time() - start)
"""
QUIET = {"random_seed": 1, "progressbar": False}
SAMPLING = {"chains": 4, "cores": 1, "random_seed": 1, "quiet": True}
CASES = {}


def case(function):
    """A case yields (name, input, call), and is sent each result. ``k`` multiplies the input."""
    CASES[function.__name__] = function
    return function


def public(name, *arguments, **keywords):
    """Names load on first use, so looking one up belongs inside the timed call."""
    return lambda **more: getattr(bft, name)(*arguments, **keywords, **more)


def regression(rng, n, p):
    """Predictors with a common factor, and a linear predictor that uses three of them."""
    X = 0.8 * rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    return pd.DataFrame(X).add_prefix("x"), X[:, :3] @ [0.6, -0.4, 0.2]


def robust_models(rng, n, sizes):
    """Regressions with Student's t noise, of which nothing can be integrated out."""
    X, mean = regression(rng, n, 4)
    y, models = mean + rng.standard_t(5, n), {}
    for p in sizes:
        with pm.Model() as models[f"{p} terms"]:
            mu = X.to_numpy()[:, :p] @ pm.Normal("b", 0, 0.5, shape=p)
            pm.StudentT("y", nu=5, mu=mu, sigma=pm.HalfNormal("sigma"), observed=y)
    return models


def mixed_model(rng, groups, family):
    group, x = np.repeat(np.arange(groups), 8), rng.normal(size=8 * groups)
    truth = 0.2 * x + 0.6 * rng.normal(size=groups)[group]
    with pm.Model() as model:
        effects = pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        mu = pm.Normal("a") + pm.Normal("b", 0, 0.5) * x + effects[group]
        if family == "poisson":
            pm.Poisson("y", pm.math.exp(mu), observed=rng.poisson(np.exp(truth)))
        else:
            pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=rng.normal(truth))
    return model


def normal_means(rng, size):
    """A model with exact posterior draws, so that no sampler warms the caches."""
    y = rng.normal(0, 2**0.5, size)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=size), observed=y)
    draws = rng.normal(y / 2, 0.5**0.5, size=(4, 1000, size))
    return model, az.from_dict({"posterior": {"mu": draws}})


def sparse_model(rng, n, p):
    X, mean = regression(rng, n, p)
    with pm.Model(coords={"term": X.columns}) as model:
        prior = bft.model_priors.BetaBinomial()
        b = bft.SpikeAndSlab("b", pm.Normal.dist(0, 0.5), inclusion_prob=prior, dims="term")
        mu = pm.Normal("a") + X.to_numpy() @ b
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=rng.normal(mean))
    return model


def plots(result, *names):
    for name in names:
        yield name, "that result", public(name, result, backend="none")


def saved(result):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.nc")
        yield "report", "that result", result.report
        yield "to_datatree", "that result", result.to_datatree
        yield "to_netcdf", "that result", partial(result.to_netcdf, path)
        yield "from_netcdf", "that file", public("from_netcdf", path)
    yield "from_datatree", "that result", public("from_datatree", result.to_datatree())


@case
def t_tests(rng, k):
    x, y = rng.normal(size=(2, 1000 * k))
    result = yield "ttest", "1,000 rows a group", public("ttest", x + 0.1, y)
    yield from plots(result, "plot_null", "plot_atom")
    curve = yield "sensitivity", "that result", public("sensitivity", result)
    yield from plots(curve, "plot_sensitivity")
    yield "ttest_from_stats", "1,000 tests", public("ttest_from_stats", 2 * x, 40)
    looks = public("running_bayes_factor", bft.ttest, x[: 100 * k], progressbar=False)
    path = yield "running_bayes_factor", "100 looks", looks
    yield from plots(path, "plot_sequential")


@case
def other_tests(rng, k):
    x, y = rng.normal(size=(2, 1000 * k))
    yield "ztest", "1,000 tests", public("ztest", x, 0.5)
    yield "correlation_test", "1,000 rows", public("correlation_test", x, y)
    from_stats = public("correlation_test_from_stats", np.tanh(x / 4), 40)
    yield "correlation_test_from_stats", "1,000 tests", from_stats
    yield "proportion_test", "1,000 rows", public("proportion_test", x > 0)


@case
def comparison(rng, k):
    models = robust_models(rng, 200 * k, [2, 3, 4])
    two, three, four = models.values()
    yield "evidence", "robust regression, 200 rows", public("evidence", four, **QUIET)
    laplace = public("evidence", four, method="laplace", **QUIET)
    yield "evidence, Laplace", "the same", laplace
    yield "bayes_factor", "two such models", public("bayes_factor", three, two, **QUIET)
    table = yield "compare", "three such models", public("compare", models, **QUIET)
    yield from plots(table, "plot_compare")


@case
def draws(rng, k):
    model, idata = normal_means(rng, 20 * k)
    call = public("evidence", idata, model=model, **QUIET)
    result = yield "evidence, bridge", "20 means, 4,000 draws", partial(call, method="bridge")
    yield from plots(result, "plot_bridge")
    yield "evidence, analytic", "the same", partial(call, method="analytic")
    order = public("region_test", idata, "mu[0] < mu[1] < mu[2]", model=model, **QUIET)
    yield "region_test", "the same", order
    table = bft.compare({"one": (model, idata), "other": (model, idata)}, **QUIET)
    yield "average", "two such fits", public("average", table, **QUIET)


@case
def mixed(rng, k):
    test = public("point_null", mixed_model(rng, 30 * k, "gaussian"), {"b": 0}, **QUIET)
    result = yield "point_null", "linear mixed model, 30 groups", test
    yield "sensitivity", "that result", public("sensitivity", result, **QUIET)
    counts = public("evidence", mixed_model(rng, 30 * k, "poisson"), **QUIET)
    yield "evidence", "Poisson mixed model, 30 groups", counts


@case
def spike_and_slab(rng, k):
    model = sparse_model(rng, 300, 10 * k)
    sample = partial(pm.sample, model=model, **SAMPLING)
    idata = yield "pm.sample, SpikeAndSlab", "10 terms in 300 rows", sample
    yield "inclusion", "those draws", public("inclusion", idata, model=model)


@case
def nonlocal_priors(rng, k):
    with pm.Model() as model:
        for prior in (bft.Moment, bft.InverseMoment, bft.ExponentialMoment):
            mean = prior(prior.__name__, 0, 0.5, shape=k)
            pm.Normal(f"y_{prior.__name__}", mean, 0.3, observed=rng.normal(0.5, 0.3, k))
    sample = partial(pm.sample, model=model, **SAMPLING)
    yield "pm.sample, nonlocal priors", "1 mean under each of the three", sample


@case
def selection(rng, k):
    X, mean = regression(rng, 500, 15 * k)
    call = public("select", X, rng.normal(mean), **QUIET)
    result = yield "select", "15 terms in 500 rows", call
    yield "Selection.coefficients", "that result", result.coefficients
    yield "Selection.predict", "its rows", partial(result.predict, X)
    yield "Selection.choose", "that result", partial(result.choose, fdr=0.05)
    for method in ("top_models", "draws", "detection_limits", "signal_groups", "to_model"):
        yield f"Selection.{method}", "that result", getattr(result, method)
    yield from plots(result, "plot_inclusion", "plot_model_space")
    yield from saved(result)


@case
def logistic_selection(rng, k):
    X, mean = regression(rng, 300 * k, 8)
    data = X.assign(y=rng.logistic(mean) > 0)
    call = public("select", "y ~ .", data, family="logistic", **QUIET)
    yield "select, logistic formula", "300 rows of 8 terms", call


@case
def model_selection(rng, k):
    call = public("select", sparse_model(rng, 300 * k, 10), **QUIET)
    yield "select, PyMC model", "300 rows of 10 terms", call


@case
def planning(rng, k):
    design, keywords = bft.design.TTest(groups=2), {"n_sims": 1000 * k, **QUIET}
    call = public("design_analysis", design, truth=0.4, n=range(20, 201, 20), **keywords)
    plan = yield "design_analysis", "1,000 t tests at each of ten sizes", call
    yield from plots(plan, "plot_design")
    check = yield "calibrate", "1,000 t tests", public("calibrate", design, n=10, **keywords)
    yield from plots(check, "plot_calibration")


@case
def simulated_models(rng, k):
    keywords = {"n": 100, "n_sims": 10 * k, **QUIET}
    pair = bft.design.ModelPair(lambda n: tuple(robust_models(rng, n, [2, 1]).values()))
    call = public("design_analysis", pair, truth={"b": [0.5, 0.3], "sigma": 1}, **keywords)
    yield "design_analysis, ModelPair", "10 pairs of robust regressions", call
    call = public("design_analysis", bft.design.VariableSelection(p=12), truth=[0.4], **keywords)
    yield "design_analysis, VariableSelection", "10 selections among 12 terms", call


def cpu_seconds():
    """With child processes, such as compilers."""
    used = os.times()
    return time.process_time() + used.children_user + used.children_system


def peak_megabytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def run_once(name, k, seed):
    """Each run has new data and new models, so no result can be reused."""
    steps, result, rows = CASES[name](np.random.default_rng(seed), k), None, []
    while True:
        try:
            label, given, call = steps.send(result)
        except StopIteration:
            return rows
        start = cpu_seconds()
        result = call()
        rows.append((label, given, cpu_seconds() - start, peak_megabytes()))


def python(*arguments, **settings):
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
    environment = os.environ | threads | settings
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout


def report_import():
    runs = [map(float, python("-c", IMPORTS).split()) for _ in range(3)]
    bare, whole = map(statistics.median, zip(*runs, strict=True))
    verdict = "within" if bare <= IMPORT_LIMIT else "OVER"
    print(f"Importing after PyMC: {bare:.3f} s, {verdict} the limit of {IMPORT_LIMIT} s.")
    print(f"Loading every public name as well: {whole:.2f} s.\n")


def report_calls(names, factors):
    times = [f"{run}, {k}x" for run, k in zip(["First", "Repeated", "Then"], factors, strict=False)]
    columns = ["Call", "Input at 1x", *times, *(f"MB, {k}x" for k in factors[1:])]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for name in names:
        with tempfile.TemporaryDirectory() as empty:
            caches = {"NUMBA_CACHE_DIR": empty, "PYTENSOR_FLAGS": f"base_compiledir={empty}"}
            sizes = map(str, factors)
            output = python("-m", "benchmarks.calls", name, "--in-process", *sizes, **caches)
        for runs in zip(*json.loads(output.splitlines()[-1]), strict=True):
            (label, given, *_), seconds = runs[0], [f"{run[2]:.3f}" for run in runs]
            function, *detail = label.split(", ")
            cells = [", ".join([f"`{function}`", *detail]), given, *seconds]
            print(f"| {' | '.join(cells + [f'{run[3]:.0f}' for run in runs[1:]])} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: import, {', '.join(CASES)}")
    parser.add_argument("--large", action="store_true", help="first and repeated calls at 10x")
    parser.add_argument("--in-process", nargs="+", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - {"import", *CASES}:
        parser.error(f"unknown cases: {', '.join(unknown)}")
    if options.in_process:
        runs = [run_once(*options.cases, k, seed) for seed, k in enumerate(options.in_process)]
        print(json.dumps(runs))
        return
    names = options.cases or ["import", *CASES]
    if "import" in names:
        report_import()
    factors = (10, 10) if options.large else (1, 1, 10)
    report_calls([name for name in names if name in CASES], factors)


if __name__ == "__main__":
    main()
