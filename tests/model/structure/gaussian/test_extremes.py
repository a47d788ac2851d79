"""Scales of e^-30 and e^30, against the data's marginal normal density in 120-digit arithmetic."""

import itertools

import mpmath
import numpy as np
import pymc as pm
import pytest

from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.structure.gaussian import collapse_gaussian

pytestmark = pytest.mark.internals

N = 28
RNG = np.random.default_rng(3)
Y, x = RNG.normal(size=(2, N))
FIRST, SECOND = np.arange(N) // 2, RNG.integers(12, size=N)
LOG_SCALES = np.array(list(itertools.product([-30.0, -12.0, 0.0, 30.0], repeat=2)))


def same(group):
    return (group[:, None] == group).astype(float)


def effect(name, scale, size, centred, mean=0.0):
    if centred:
        return pm.Normal(name, mean, scale, shape=size)
    return mean + scale * pm.Normal(name, shape=size)


def groups(scale, centred):
    return effect("u", scale, 14, centred, pm.Normal("m"))[FIRST], same(FIRST)


def one_row_each(scale, centred):
    return effect("u", scale, N, centred, pm.Normal("m")), np.eye(N)


def crossed(scale, centred):
    u, w = effect("u", scale, 14, centred, pm.Normal("m")), effect("w", scale, 12, centred)
    return u[FIRST] + w[SECOND], same(FIRST) + same(SECOND)


def walk(scale, centred):
    steps = np.minimum.outer(np.arange(N), np.arange(N))
    if centred:
        start = pm.Normal.dist()
        return pm.GaussianRandomWalk("u", sigma=scale, init_dist=start, shape=N), steps
    return pm.Normal("m") + pm.math.concatenate(
        [[0], effect("u", scale, N - 1, False).cumsum()]
    ), steps


def marginal_normal(structure, log_scale, log_sigma):
    with mpmath.workdps(120):
        slope = mpmath.matrix(x.tolist())
        cov = mpmath.ones(N) + slope * slope.T + mpmath.eye(N) * mpmath.exp(2 * log_sigma)
        lower = mpmath.cholesky(cov + mpmath.matrix(structure.tolist()) * mpmath.exp(2 * log_scale))
        white = []
        for i in range(N):
            white.append(
                (Y[i] - mpmath.fdot((lower[i, j], white[j]) for j in range(i))) / lower[i, i]
            )
        value = -sum(white[i] ** 2 / 2 + mpmath.log(lower[i, i]) for i in range(N))
        return float(value) - N / 2 * np.log(2 * np.pi)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("latent", [groups, one_row_each, crossed, walk])
def test_marginal_keeps_its_digits(latent, centred):
    with pm.Model() as model:
        scale, sigma = (pm.math.exp(pm.Flat(name)) for name in ("scale", "sigma"))
        mean, structure = latent(scale, centred)
        pm.Normal("y", mean + pm.Normal("b") * x, sigma, observed=Y)
    values = collapse_gaussian(ModelDensity(model)).target.log_density(LOG_SCALES)
    truths = np.array([marginal_normal(structure, *point) for point in LOG_SCALES])
    # Crossed effects are collinear, which rounding hides once they dwarf the noise by 1e13.
    beyond = (latent is crossed) & (LOG_SCALES @ [1, -1] >= 30) & (truths < -1e10)
    np.testing.assert_allclose(values[~beyond], truths[~beyond], rtol=1e-9, atol=1e-6)
    assert (values[beyond] < -1e9).all()
