"""Default tests against pingouin and R's BayesFactor, point nulls in the tail, and sensitivity.

Run ``python -m benchmarks.hypotheses [ttest] [point_null] [sensitivity]``. Times are CPU seconds.
"""

import argparse
import gc
import importlib.util
import io
import logging
import shutil
import subprocess
import time
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from threadpoolctl import threadpool_limits

import pymc_bftest as bft
from references.exact_draws import SLEEP, EffectSizeGrid, effect_size_model
from references.t_tests import REFERENCES

N_TESTS = 10_000
BAYES_FACTOR = """
suppressMessages(library(BayesFactor))
d <- read.csv(file("stdin"))
side <- if (commandArgs(TRUE)[1] == "greater") c(0, Inf) else NULL
one <- function(t, n) ttest.tstat(t, n, nullInterval = side, rscale = sqrt(0.5))$bf
used <- system.time(log_bf <- suppressMessages(mapply(one, d$t, d$n)))
cat(used[[1]] + used[[2]], format(log_bf, digits = 17), sep = "\\n")
"""
PRIORS = {
    "Normal": (pm.Normal, 1.0, lambda s: stats.norm(0, s).logpdf),
    "Cauchy": (pm.Cauchy, 0.5**0.5, lambda s: stats.cauchy(0, s).logpdf),
    "Moment": (
        bft.Moment,
        0.5,
        lambda s: lambda x: np.log((x / s) ** 2) + stats.norm.logpdf(x, 0, s),
    ),
}


def timed(function, *args, **kwargs):
    gc.collect()  # a full collection takes 0.1 s with PyMC loaded, and could land on either side
    start = time.process_time()
    result = function(*args, **kwargs)
    return result, time.process_time() - start


def sample(model, seed):
    return pm.sample(
        model=model, chains=4, cores=1, random_seed=seed, progressbar=False, quiet=True
    )


def with_bayes_factor(t, n, alternative):
    if not shutil.which("Rscript"):
        return None
    table = pd.DataFrame({"t": t, "n": n}).to_csv(index=False)
    command = ["Rscript", "-e", BAYES_FACTOR, alternative]
    run = subprocess.run(command, input=table, capture_output=True, text=True, check=False)
    if run.returncode:
        return None
    seconds, *log_bf = np.loadtxt(io.StringIO(run.stdout))
    return np.array(log_bf), seconds


def with_pingouin(t, n, alternative):
    if alternative != "two-sided" or not importlib.util.find_spec("pingouin"):
        return None
    import pingouin

    def one_by_one():
        pairs = zip(t.tolist(), n.tolist(), strict=True)
        return np.log([float(pingouin.bayesfactor_ttest(*pair, r=0.5**0.5)) for pair in pairs])

    return timed(one_by_one)


def ttest():
    gaps = [abs(bft.ttest_from_stats(*case[:-1]).log_bf - case[-1]) for case in REFERENCES]
    print(f"Largest error in log BF over {len(gaps)} references: {max(gaps):.1e}")
    rng = np.random.default_rng(1)
    n = rng.integers(10, 201, N_TESTS)
    t = stats.nct.rvs(n - 1, rng.normal(0, 0.3, N_TESTS) * np.sqrt(n), random_state=rng)
    rows = []
    for alternative in ("two-sided", "greater"):
        ours, seconds = timed(bft.ttest_from_stats, t, n, alternative=alternative)
        rows.append((alternative, "pymc_bftest", seconds, 1.0, 0.0))
        for name, peer in [("pingouin", with_pingouin), ("BayesFactor", with_bayes_factor)]:
            if (found := peer(t, n, alternative)) is None:
                print(f"{name} is not installed or has no '{alternative}' test; skipped.")
                continue
            gap = np.nanmax(np.abs(found[0] - ours.log_bf))
            rows.append((alternative, name, found[1], found[1] / seconds, gap))
    return pd.DataFrame(rows, columns=["test", "tool", "seconds", "ratio", "largest gap"])


def point_null():
    noise = np.random.default_rng(0).normal(size=200)
    noise, rows = (noise - noise.mean()) / noise.std(), []
    for name, (family, scale, log_prior) in PRIORS.items():
        for distance in (0, 2, 5, 10.4):
            data = noise + distance / np.sqrt(len(noise) - distance**2 / 2)
            model = effect_size_model(data, lambda f=family, s=scale: f("delta", 0, s))
            idata, truth = sample(model, 1), EffectSizeGrid(data).log_bf(log_prior(scale))
            ours, seconds = timed(bft.point_null, idata, {"delta": 0}, model=model, random_seed=1)
            delta = idata["posterior"]["delta"]
            away = abs(float(delta.mean() / delta.std()))
            kde = by_kernel_density(idata, model) - truth
            rows.append((name, away, truth, ours.log_bf - truth, ours.error, seconds, kde))
    columns = ["prior", "SDs away", "log BF", "off by", "stated", "seconds", "ArviZ off by"]
    return pd.DataFrame(rows, columns=columns)


def by_kernel_density(idata, model):
    prior = pm.sample_prior_predictive(4000, model=model, var_names=["delta"], random_seed=1)
    idata["prior"] = prior["prior"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return float(
            np.log(az.bayes_factor(idata, "delta", ref_vals=0)["delta"].sel(bf_type="BF10"))
        )


def sensitivity():
    scales, grid, rows = np.geomspace(0.07, 7, 30), EffectSizeGrid(SLEEP), []
    with pm.Model() as model:
        scale, sigma = pm.Data("scale", 0.5**0.5), pm.HalfNormal("sigma", 5)
        pm.Normal("d", pm.Cauchy("delta", 0, scale) * sigma, sigma, observed=SLEEP)

    def refit(value, *, mcmc):
        scale.set_value(value)
        idata = sample(model, 1) if mcmc else None
        return bft.point_null(idata, {"delta": 0}, model=model, random_seed=1)

    first, first_seconds = timed(refit, 0.5**0.5, mcmc=True)
    curve, seconds = timed(bft.sensitivity, first, scales, random_seed=1)
    truth = [grid.log_bf(stats.cauchy(0, s).logpdf) for s in scales]
    methods, actual = pd.Series(curve.methods).value_counts(), np.abs(curve.log_bf - truth)
    print(f"The one fit took {first_seconds:.1f} s. The curve's points: {methods.to_dict()}")
    print(f"Largest standard error {curve.error.max():.4f}, actual error {actual.max():.4f}")
    rows.append(("sensitivity", seconds, 1.0, np.nan))
    for name, mcmc in [("30 refits with pm.sample", True), ("30 refits without draws", False)]:
        refits, spent = timed(lambda mcmc=mcmc: [refit(value, mcmc=mcmc) for value in scales])
        errors = np.hypot(curve.error, [each.error for each in refits])
        scores = np.abs(curve.log_bf - [each.log_bf for each in refits]) / errors
        rows.append((name, spent, spent / seconds, scores.max()))
    return pd.DataFrame(rows, columns=["route", "seconds", "ratio", "largest gap in stated errors"])


def main():
    parts = {part.__name__: part for part in (ttest, point_null, sensitivity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    logging.getLogger("pymc").setLevel(logging.ERROR)
    with threadpool_limits(1):
        for name in parser.parse_args().parts or parts:
            print(f"\n{name}")
            print(parts[name]().to_string(index=False, float_format="{:.4g}".format), flush=True)


if __name__ == "__main__":
    main()
