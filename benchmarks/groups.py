"""Evidence of models with discrete latents or many non-Gaussian groups.

Run as ``python -m benchmarks.groups [section ...]``. By default the sections are logistic, slopes
and growth; three_effects takes another minute.

Times are CPU seconds. Sampling is by nutpie, 4 x 1000 draws on one core, without compilation.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pymc_bftest as bft


def timed(function: Callable, *arguments, **keywords):
    start = time.process_time()
    result = function(*arguments, **keywords)
    return result, time.process_time() - start


def evidence(*draws, model: pm.Model, **options):
    return timed(bft.evidence, *draws, model=model, random_seed=1, progressbar=False, **options)


def sample(model: pm.Model):
    compiled = nutpie.compile_pymc_model(model)
    settings = {"draws": 1000, "tune": 1000, "chains": 4, "cores": 1, "progress_bar": False}
    return timed(nutpie.sample, compiled, seed=1, save_warmup=False, **settings)


def binary_data(groups: int, rows: int, effects: int):
    rng = np.random.default_rng(groups + effects)
    group = np.repeat(np.arange(groups), rows)
    design = np.column_stack([np.ones(group.size), rng.normal(size=(group.size, 2))])
    varying = rng.normal(size=(groups, effects)) * [1.0, 0.6, 0.5][:effects]
    eta = design @ [-0.5, 0.8, 0.0] + (varying[group] * design[:, :effects]).sum(axis=1)
    return group, design, rng.binomial(1, special.expit(eta))


def intercepts(groups: int) -> pm.Model:
    group, design, y = binary_data(groups, 10, 1)
    with pm.Model() as model:
        beta, sd = pm.Normal("beta", 0, 2, shape=2), pm.HalfNormal("sd", 1)
        eta = design[:, :2] @ beta + sd * pm.Normal("z", shape=groups)[group]
        pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def intercepts_truth(groups: int, posterior) -> float:
    """Gauss-Hermite under the prior for each group, and a product rule over the other three."""
    _, design, y = binary_data(groups, 10, 1)
    draws = np.column_stack(
        [posterior["beta"].values.reshape(-1, 2), np.log(posterior["sd"].values.ravel())]
    )
    root = np.linalg.cholesky(np.cov(draws.T))
    (x, outer), (z, inner) = special.roots_hermitenorm(6), special.roots_hermitenorm(60)
    grid = np.indices((6, 6, 6)).reshape(3, -1).T
    values = []
    for *beta, log_sd in draws.mean(axis=0) + x[grid] @ root.T:
        eta = (design[:, :2] @ beta)[:, None] + np.exp(log_sd) * z
        each = special.expit((2 * y - 1)[:, None] * eta).reshape(groups, 10, -1).prod(axis=1)
        prior = stats.norm.logpdf(beta, 0, 2).sum() + stats.halfnorm.logpdf(np.exp(log_sd)) + log_sd
        values.append(np.log(each @ inner / inner.sum()).sum() + prior)
    log_weights = (np.log(outer) + x**2 / 2)[grid].sum(axis=1) + np.log(np.diag(root)).sum()
    return float(special.logsumexp(values + log_weights))


def correlated_slopes(groups: int, effects: int) -> pm.Model:
    group, design, y = binary_data(groups, 15, effects)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2, shape=effects)
        chol, _, _ = pm.LKJCholeskyCov(
            "chol", n=effects, eta=2, sd_dist=pm.HalfNormal.dist(1), store_in_trace=False
        )
        varying = (chol @ pm.Normal("z", shape=(effects, groups))).T
        eta = ((beta + varying[group]) * design[:, :effects]).sum(axis=1)
        pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def indicators(rows: int) -> pm.Model:
    y = np.random.default_rng(rows).normal(2.0 * (np.arange(rows) % 4 == 0))
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 2, 2), shape=rows)
        pm.Normal("y", z * pm.HalfNormal("shift", 3), 1, observed=y)
    return model


def markov_chain(steps: int) -> pm.Model:
    y = np.random.default_rng(steps).normal(2.0 * (np.arange(steps) // 10 % 2))
    with pm.Model() as model:
        stay, z = pm.Beta("stay", 2, 2), pm.Bernoulli("z", 0.5, shape=steps)
        moves = pt.log(2 * pt.switch(pt.eq(z[1:], z[:-1]), stay, 1 - stay))
        pm.Potential("moves", moves)
        pm.Normal("y", z * pm.HalfNormal("shift", 3), 1, observed=y)
    return model


def show(label: str, result: bft.Evidence, seconds: float, note: str = "") -> None:
    figures = f"{result.log_evidence:14.5f} ± {result.error:<8.2g} {seconds:6.1f} s"
    print(f"{label:44}{figures}  {result.method:11}{note}", flush=True)


def logistic() -> None:
    model = intercepts(1000)
    idata, seconds = sample(model)
    truth = intercepts_truth(1000, idata.posterior)
    print(f"Logistic, 1,000 groups of 10 rows: sampling took {seconds:.1f} s; truth {truth:.5f}")
    for label, draws in (("  from the draws", [idata]), ("  without draws", [])):
        result, seconds = evidence(*draws, model=model)
        show(label, result, seconds, f"off by {result.log_evidence - truth:.1e}")


def slopes(groups: int, effects: int) -> None:
    model = correlated_slopes(groups, effects)
    idata, seconds = sample(model)
    print(f"Logistic, {groups} groups of 15 rows, {effects} effects: sampling took {seconds:.1f} s")
    show("  auto", *evidence(idata, model=model))
    show("  bridge on all parameters", *evidence(idata, model=model, method="bridge"))


def growth() -> None:
    # The Potential is a normalised chain already, so its mass needs no correction.
    chain = partial(evidence, potentials={"moves": "likelihood"})
    for label, build, size, estimate in (
        ("logistic groups", intercepts, 500, evidence),
        ("indicators", indicators, 5_000, evidence),
        ("Markov steps", markov_chain, 200, chain),
    ):
        for count in (size, 10 * size):
            show(f"{count:,} {label}, without draws", *estimate(model=build(count)))


SECTIONS = {
    "logistic": logistic,
    "slopes": partial(slopes, 100, 2),
    "growth": growth,
    "three_effects": partial(slopes, 100, 3),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or list(SECTIONS)[:3]:
        SECTIONS[name]()
