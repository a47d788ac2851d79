"""The columns of the table of families, against the densities that they describe."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_bftest as bft
from pymc_bftest.distributions.sampling import line
from pymc_bftest.distributions.sampling.families import kernel_prior
from pymc_bftest.model.dists import constant, read_dist

SCALED = {
    "Cauchy": pm.Cauchy.dist,
    "Laplace": pm.Laplace.dist,
    "Logistic": pm.Logistic.dist,
    "Normal": pm.Normal.dist,
    "SkewNormal": lambda at, by: pm.SkewNormal.dist(mu=at, sigma=by, alpha=2),
    "StudentT": lambda at, by: pm.StudentT.dist(3, mu=at, sigma=by),
    "HalfCauchy": lambda _, by: pm.HalfCauchy.dist(by),
    "HalfNormal": lambda _, by: pm.HalfNormal.dist(by),
    "HalfStudentT": lambda _, by: pm.HalfStudentT.dist(3, by),
    "Moment": lambda at, by: bft.Moment.dist(at, by, order=2),
    "InverseMoment": lambda at, by: bft.InverseMoment.dist(at, by),
    "ExponentialMoment": lambda at, by: bft.ExponentialMoment.dist(at, by),
}
WITH_KERNEL = {
    name: make for name, make in SCALED.items() if name not in ("Logistic", "SkewNormal")
} | {
    "Exponential": lambda _, by: pm.Exponential.dist(by),
    "Uniform": lambda at, by: pm.Uniform.dist(at, at + by),
    "TruncatedNormal": lambda at, by: pm.TruncatedNormal.dist(at, by, lower=-1, upper=2),
    "Truncated": lambda at, by: pm.Truncated.dist(bft.Moment.dist(at, by), lower=-1, upper=2),
}
DISCRETE = {
    "BetaBinomial": lambda: pm.BetaBinomial.dist(n=7, alpha=2, beta=3),
    "Binomial": lambda: pm.Binomial.dist(5, 0.3),
    "Categorical": lambda: pm.Categorical.dist([0.2, 0.3, 0.5]),
    "DiscreteUniform": lambda: pm.DiscreteUniform.dist(-2, 3),
    "HyperGeometric": lambda: pm.HyperGeometric.dist(N=12, k=4, n=6),
}


def log_density(rv, x):
    return constant(pm.logp(rv, x))


@pytest.mark.parametrize("name", SCALED)
def test_the_location_and_scale_shift_and_stretch_the_density(name):
    dist, z = read_dist(SCALED[name](0.5, 2.0)), np.array([0.4, 1.3])
    location, scale = 0 if dist.location is None else constant(dist.location), constant(dist.scale)
    expected = log_density(SCALED[name](0.0, 1.0), z) - np.log(2)
    np.testing.assert_allclose(log_density(dist.rv, location + scale * z), expected, atol=1e-6)


@pytest.mark.parametrize("name", WITH_KERNEL)
def test_the_kernel_is_the_density_up_to_a_constant(name):
    rv, x = WITH_KERNEL[name](0.5, 2.0), np.linspace(-2.9, 3.1, 16)
    code, at, by, shape, lower, upper = (float(constant(pt.as_tensor(v))) for v in kernel_prior(rv))
    exact, inside = log_density(rv, x), (x > lower) & (x < upper)
    assert np.array_equal(np.isfinite(exact), inside)
    table = np.array([[code, at, by, shape, lower, upper, 0, 0]])
    kernel = [line.log_prior(table, 0, each) for each in x[inside]]
    assert np.ptp(exact[inside] - kernel) < 1e-6


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_bounds_hold_all_the_mass_and_are_reached(name):
    rv = DISCRETE[name]()
    lower, upper = (int(constant(bound)) for bound in read_dist(rv).bounds())
    masses = log_density(rv, np.arange(lower, upper + 1))
    assert np.isfinite(masses).all()
    assert special.logsumexp(masses) == pytest.approx(0, abs=1e-6)
