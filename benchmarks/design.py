"""Design analysis against a loop over R's BayesFactor, mixed models, and calibration's power.

Run ``python -m benchmarks.design [ttest] [mixed] [calibration]``. Times are CPU seconds.
"""

import argparse
import shutil
import subprocess
import time

import numpy as np
from threadpoolctl import threadpool_limits

import pymc_bftest as bft
from pymc_bftest.design.calibration.statistics import p_values
from references.model_pairs import mixed as mixed_models

SIZES, N_SIMS, EFFECT = range(10, 201, 10), 10_000, 0.5
#: The quickest way in R: draw each t statistic directly, and skip the model objects.
R_LOOP = """
suppressMessages(library(BayesFactor))
arguments <- as.numeric(commandArgs(TRUE))
n <- rep(seq(10, 200, 10), each = arguments[1])
set.seed(1)
used <- system.time({
  t <- rt(length(n), n - 1, arguments[2] * sqrt(n))
  log_bf <- suppressMessages(mapply(function(t, n) ttest.tstat(t, n, rscale = sqrt(0.5))$bf, t, n))
})
cat(used[[1]] + used[[2]], mean(log_bf >= log(10)))
"""


def timed(function, *args, **kwargs):
    start = time.process_time()
    result = function(*args, random_seed=1, progressbar=False, **kwargs)
    return result, time.process_time() - start


def ttest(options):
    design = bft.design.TTest()
    plan, seconds = timed(bft.design_analysis, design, truth=EFFECT, n=SIZES, n_sims=N_SIMS)
    share = plan.summary()["p_alternative"].mean()
    print(f"t test, {N_SIMS:,} simulations at {len(SIZES)} sizes: {seconds:.2f} s")
    if shutil.which("Rscript"):
        command = ["Rscript", "-e", R_LOOP, str(options.r_sims), str(EFFECT)]
        run = subprocess.run(command, capture_output=True, text=True, check=True)
        used, their_share = map(float, run.stdout.split())
        scaled = used * N_SIMS / options.r_sims
        print(f"  BayesFactor: {used:.1f} s for {options.r_sims:,} a size, so {scaled:.0f} s")
        print(
            f"  {scaled / seconds:.0f} times as long; compelling {their_share:.3f} vs {share:.3f}"
        )
    for label, keywords in {
        "ten times the simulations": {"n": SIZES, "n_sims": 10 * N_SIMS},
        "n up to 200,000,000": {"n": np.multiply(SIZES, 10**6), "n_sims": N_SIMS},
        "sequential, 191 looks": {"n": range(10, 201), "n_sims": N_SIMS, "sequential": True},
    }.items():
        print(f"  {label}: {timed(bft.design_analysis, design, truth=EFFECT, **keywords)[1]:.2f} s")


def mixed(options):
    design = bft.design.ModelPair(lambda n: mixed_models(n, per_group=10))
    truth = {"a": 0, "b": 0.3, "tau": 0.7, "sigma": 1}
    for groups, count in ((30, 1000), (300, 50)):
        plan, seconds = timed(bft.design_analysis, design, truth=truth, n=groups, n_sims=count)
        print(
            f"Mixed models, {groups} groups of 10, {count:,} simulations: {seconds:.1f} s, "
            f"{plan.n_failed} failed, largest error {plan.numerical_error:.2g}"
        )


def calibration(options):
    rng, repeats = np.random.default_rng(1), 100
    for shift in (0, np.log(2)):
        alarms = 0
        for _ in range(repeats):
            # The z test at n = 5, whose Bayes factor is known exactly.
            labels = rng.random(1000) < 0.5
            log_bf = rng.normal(0, np.sqrt(1 + 5 * labels)) ** 2 * 5 / 12 - np.log(6) / 2
            alarms += 3 * min(p_values(log_bf + shift, labels, rng).values()) <= 0.01
        print(f"Calibration, log BF shifted by {shift:.2f}: {alarms} alarms in {repeats} checks")


def main():
    parts = {part.__name__: part for part in (ttest, mixed, calibration)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--r-sims", type=int, default=250, help="simulations a size in R")
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
