"""Which models are spared the exploration for modes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_bftest.model.generalised_linear import is_generalised_linear

X, GROUP, Y = np.linspace(1, 2, 6), np.arange(6) % 3, np.arange(6)


def effects():
    return (pm.HalfCauchy("sd", 1) * pm.Normal("z", shape=3))[GROUP]


REGULAR = {
    "regression": lambda: pm.Normal("a") + pm.Laplace("b", 0, 1) * X,
    "non-centred groups": effects,
    "centred groups": lambda: pm.Normal("u", pm.Normal("m"), pm.HalfNormal("s"), shape=3)[GROUP],
    "a link and an exposure": lambda: X * pt.exp(pm.Normal("a") + effects()),
    "correlated effects": lambda: (
        pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.HalfNormal.dist())[0]
        @ pm.Normal("z", shape=(2, 3))
    )[0, GROUP],
    "a random walk": lambda: pt.cumsum(pm.Normal("steps", shape=6)),
}
IRREGULAR = {
    "a factor": lambda: pm.Normal("loading") * pm.Normal("score", shape=6),
    "a loading of either sign": lambda: pm.Uniform("loading", -1, 1) * pm.Normal("score", shape=6),
    "a factorisation": lambda: pm.Gamma("w", 1, 1, shape=(6, 2)) @ pm.Gamma("h", 1, 1, shape=2),
    "latent classes": lambda: pm.Normal("a") + pm.Normal("b") * pm.Bernoulli("z", 0.5, shape=6),
    "a parabola": lambda: (t := pm.Beta("t", 1, 1)) * (1 - t) * X,
    "a square": lambda: pm.Normal("a") ** 2,
    "a period": lambda: pt.sin(X / pm.LogNormal("period")),
    "two decays": lambda: pt.exp(-pm.HalfNormal("a") * X) + pt.exp(-pm.HalfNormal("b") * X),
    "decays in one array": lambda: pt.exp(-pm.HalfNormal("a", shape=(2, 1)) * X).sum(axis=0),
    "saturation": lambda: X / (pm.HalfNormal("k") + X),
    "heavy tails": lambda: pm.Cauchy("a", 0, 1) * X,
    "a mixture prior": lambda: pm.NormalMixture("a", [0.5, 0.5], [-3, 3], 1) * X,
    "a threshold": lambda: 1.0 * (pm.Normal("at") < X),
}


@pytest.mark.parametrize("name", [*REGULAR, *IRREGULAR])
def test_the_form_of_the_mean(name):
    with pm.Model() as model:
        pm.Normal("y", (REGULAR | IRREGULAR)[name](), pm.HalfNormal("sigma"), observed=Y)
    assert is_generalised_linear(model) == (name in REGULAR)


def test_counts_and_potentials():
    with pm.Model() as model:
        pm.NegativeBinomial("y", pt.exp(effects()), pm.Gamma("alpha", 2, 1), observed=Y)
        pm.Bernoulli("b", logit_p=pm.Normal("slope") * X, observed=Y > 2)
        assert is_generalised_linear(model)
        pm.Potential("anything", model["slope"])
        assert not is_generalised_linear(model)
