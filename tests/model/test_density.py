"""The batched density against PyMC's own, over models that exercise every batching rule."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from scipy import sparse, special, stats
from threadpoolctl import threadpool_info, threadpool_limits

from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.density import ModelDensity

pytestmark = pytest.mark.internals

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 3))
Y = RNG.normal(size=20)
GROUP = RNG.integers(4, size=20)
BINARY = (Y > 0).astype(int)
PYTHON = Mode(linker="py", optimizer="fast_compile")


def regression():
    b = pm.Normal("b", shape=3)
    a = pm.ZeroSumNormal("a", sigma=pm.HalfNormal("s"), shape=4)
    pm.Bernoulli("y", logit_p=pm.Data("X", X) @ b + a[GROUP], observed=BINARY)
    pm.Bernoulli("z", p=pm.math.invprobit(b @ X.T / 4), observed=BINARY)


def correlated_slopes():
    chol, _, _ = pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    centred = pm.MvNormal("u", np.zeros(3), chol=chol, shape=(4, 3))
    scaled = pm.Normal("z", shape=(4, 3)) @ chol.T
    pm.StudentT("y", nu=4, mu=((centred + scaled)[GROUP] * X).sum(-1), observed=Y)


def gaussian_process():
    covariance = pm.gp.cov.Matern52(3, ls=pm.Gamma("ls", 2, 2))
    pm.gp.Marginal(cov_func=covariance).marginal_likelihood("y", X, Y, pm.HalfNormal("s"))
    latent = pm.gp.Latent(cov_func=covariance).prior("f", X)
    pm.Poisson("n", pt.exp(latent), observed=GROUP)


def mixture():
    mu = pm.Normal("mu", shape=3, transform=pm.distributions.transforms.ordered)
    pm.NormalMixture("y", w=pm.Dirichlet("w", np.ones(3)), mu=mu, sigma=1, observed=Y)
    pm.OrderedLogistic("o", eta=X[:, 0], cutpoints=mu, observed=GROUP, compute_p=False)


def categories():
    logits = X @ pm.Normal("B", shape=(3, 4))
    pm.Categorical("y", p=pm.math.softmax(logits, axis=-1), observed=GROUP)


def series():
    walk = pm.GaussianRandomWalk("w", init_dist=pm.Normal.dist(), steps=19)
    pm.AR("y", pm.Normal("rho", shape=2), init_dist=pm.Normal.dist(), observed=Y)
    pm.Laplace("x", walk[::-1], 1, observed=Y)


def recursion():
    pm.GARCH11("y", pm.HalfNormal("o"), pm.Beta("a", 1, 9), 0.1, 1.0, observed=Y)


def bounded():
    low = pm.Normal("low")
    inside = pm.Uniform("inside", low, low + pm.Exponential("width", 1))
    pm.Censored("y", pm.Normal.dist(inside, 1), lower=-1, upper=1, observed=Y.clip(-1, 1))
    pm.TruncatedNormal("t", inside, 1, lower=-5, observed=Y)
    pm.ZeroInflatedNegativeBinomial("n", 0.5, mu=pt.exp(low), alpha=2, observed=GROUP)


def indexed_by_latent():
    which = pm.Bernoulli("which", 0.4, shape=20)
    means = pm.Normal("means", shape=(3, 2))
    pm.Normal("y", means[:, which].T + means[0][which][:, None], observed=X)


def sparse_design():
    b = pm.Normal("b", shape=(3, 1))
    design = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(X))
    pm.Normal("y", pytensor.sparse.structured_dot(design, b)[:, 0], observed=Y)


def without_a_rule():
    pm.Normal("y", pt.sort(pm.Normal("b", shape=3)), observed=X)


def named_dimensions():
    pm.modelcontext(None).add_coords({"row": range(20), "term": range(3)})
    b = pmd.Normal("b", dims="term")
    mean = pmd.Data("X", X, dims=("row", "term")).dot(b)
    y = pmd.as_xtensor(Y, dims=("row",))
    pmd.Normal("y", mean, pmd.HalfNormal("s", 1), observed=y, dims="row")


def built(describe):
    with pm.Model() as model:
        describe()
    density = ModelDensity(model)
    points = np.random.default_rng(1).normal(scale=0.5, size=(5, density.dim))
    for block in density.blocks:
        if block.discrete:
            points[:, block.columns] = points[:, block.columns] > 0
    return density, points


SMOOTH = [regression, correlated_slopes, gaussian_process, mixture, categories, series, bounded]
SMOOTH += [sparse_design, named_dimensions]


@pytest.mark.parametrize("describe", [*SMOOTH, recursion, indexed_by_latent, without_a_rule])
def test_log_density_is_pymcs(describe):
    density, points = built(describe)
    logp = density.model.compile_logp(mode=PYTHON)
    parts = list(zip(density.blocks, density.split(points), strict=True))
    expected = [
        logp({block.value.name: part[i].astype(block.value.dtype) for block, part in parts})
        for i in range(len(points))
    ]
    # PyMC computes some constants in single precision.
    np.testing.assert_allclose(density.log_density(points), expected, rtol=1e-7)
    np.testing.assert_allclose(density.unconstrain(density.constrain(points)), points, atol=1e-9)


@pytest.mark.parametrize("describe", SMOOTH)
def test_derivatives_match_differences(describe):
    density, points = built(describe)
    point, steps = points[0], 1e-6 * np.eye(density.dim)
    for function, exact in [
        (density.log_density, density.gradient(points)[0]),
        (density.gradient, density.hessian(point)),
    ]:
        differences = (function(point + steps) - function(point - steps)) / 2e-6
        np.testing.assert_allclose(exact, differences, atol=1e-5 * np.abs(exact).max())


def test_an_invalid_point_spoils_only_itself():
    density, _ = built(lambda: pm.Normal("y", 0, pm.Normal("s"), observed=Y))
    values = density.log_density(np.array([[1.0], [-1.0], [2.0]]))
    assert np.isfinite(values[[0, 2]]).all()
    assert values[1] == -np.inf


def test_far_tails_stay_exact():
    density, _ = built(lambda: pm.Beta("p", 0.05, 0.05))
    logits = np.array([-600.0, 600.0])
    expected = -0.05 * 600 - special.betaln(0.05, 0.05)
    np.testing.assert_allclose(density.log_density(logits[:, None]), expected)


def test_shapes_that_depend_on_the_point():
    stop = pt.lscalar("stop")
    function = BatchedFunction([stop], [pt.as_tensor(Y)[:stop].sum()])
    np.testing.assert_allclose(function([1, 5, 20])[0], np.cumsum(Y)[[0, 4, 19]])


def test_threads_on_large_data_give_the_same_values():
    y = np.tile(Y, 5000)
    density, _ = built(lambda: pm.Normal("y", pt.sort(pm.Normal("b", shape=2))[0], observed=y))
    points = np.random.default_rng(2).normal(size=(40, 2))
    expected = stats.norm.logpdf(y, points.min(1, keepdims=True)).sum(1) + stats.norm.logpdf(
        points
    ).sum(1)
    with threadpool_limits(2):
        np.testing.assert_allclose(density.log_density(points), expected)
        assert {pool["num_threads"] for pool in threadpool_info()} == {2}
