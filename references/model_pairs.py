"""Pairs of models, each a function of the sample size."""

import numpy as np
import pymc as pm


def normal_mean(n, slab=pm.Normal):
    with pm.Model() as effect:
        pm.Normal("y", slab("mu", 0, 1), 1, observed=np.zeros(n))
    with pm.Model() as no_effect:
        pm.Normal("y", 0, 1, observed=np.zeros(n))
    return effect, no_effect


def regression(n, extra):
    X = np.random.default_rng(0).normal(size=(n, extra))
    with pm.Model() as large:
        mean = pm.Normal("a") + X @ pm.Normal("b", shape=extra)
        pm.Normal("y", mean, 1, observed=np.zeros(n))
    with pm.Model() as small:
        pm.Normal("y", pm.Normal("a"), 1, observed=np.zeros(n))
    return large, small


def mixed(n, per_group=6):
    """n groups, each half treated. The models differ in the treatment effect."""
    group, x = np.repeat(np.arange(n), per_group), np.tile([-0.5, 0.5], n * per_group // 2)

    def build(with_effect):
        with pm.Model() as model:
            u = pm.Normal("u", 0, pm.HalfNormal("tau", 1), shape=n)
            mean = pm.Normal("a", 0, 2) + u[group]
            if with_effect:
                mean += pm.Normal("b", 0, 0.5) * x
            pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=np.zeros(len(x)))
        return model

    return build(True), build(False)


def one_variable(n, likelihood):
    with pm.Model() as model:
        likelihood(np.ones(n))
    return model
