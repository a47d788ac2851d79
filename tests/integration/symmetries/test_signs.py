"""Mirror modes that the draws never visit."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from tests.exact import SHAPE, as_posterior, assert_evidence

NOISE = 0.2
LOADINGS = np.random.default_rng(0).uniform(0.5, 1, 24)


def log_fit(x):
    """Like a factor's: two narrow peaks, at the loadings and at their negation."""
    sides = [
        pm.logp(pm.Normal.dist(sign * x, NOISE), LOADINGS[: x.type.shape[0]]) for sign in (1, -1)
    ]
    return pt.logaddexp(*(side.sum() for side in sides))


def log_evidence(size, mean):
    spread = np.hypot(1, NOISE)
    sides = [stats.norm.logpdf(LOADINGS[:size], sign * mean, spread).sum() for sign in (1, -1)]
    return special.logsumexp(sides)


def one_sided_draws(loadings, mean):
    precision = 1 + NOISE**-2
    centre = (mean + loadings / NOISE**2) / precision
    return np.random.default_rng(1).normal(centre, precision**-0.5, (*SHAPE, *loadings.shape))


@pytest.mark.parametrize("mean", [0, 0.03])
@pytest.mark.parametrize("chains_agree", [True, False])
def test_two_variables_that_switch_together(mean, chains_agree):
    with pm.Model() as model:
        a, b = pm.Normal("a", mean, shape=20), pm.Normal("b", mean, shape=4)
        pm.Normal("other", pm.Normal("c", 3), observed=3.0)
        pm.Potential("fit", log_fit(pt.concatenate([a, b])))
    draws = one_sided_draws(LOADINGS, mean)
    if not chains_agree:
        draws[2:] = one_sided_draws(-LOADINGS, mean)[2:]
    c = np.random.default_rng(2).normal(3, 0.5**0.5, SHAPE)
    idata = as_posterior(a=draws[..., :20], b=draws[..., 20:], c=c)
    truth = log_evidence(24, mean) + stats.norm.logpdf(0, 0, 2**0.5)
    result = assert_evidence(truth, model, idata, method="bridge", potentials={"fit": "likelihood"})
    assert "the 2 signs of 'a', 'b'" in result.description


@pytest.mark.parametrize("with_draws", [True, False])
@pytest.mark.parametrize("shape", [(24,), (8, 3)])
def test_three_factors_in_one_variable(shape, with_draws):
    with pm.Model() as model:
        x = pm.Normal("x", 0.05, shape=shape).reshape((8, 3))
        pm.Potential("fit", sum(log_fit(x[:, k]) for k in range(3)))
    draws = one_sided_draws(LOADINGS[:8].repeat(3).reshape(shape), 0.05)
    idata = as_posterior(x=draws) if with_draws else None
    options = {"potentials": {"fit": "likelihood"}, "largest_error": 0.005}
    assert_evidence(3 * log_evidence(8, 0.05), model, idata, **options)
