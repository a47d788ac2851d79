"""The density that is integrated is PyMC's, in models where the graph as written is not."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.model.batched import elementwise, rules
from tests.exact import SHAPE, as_posterior, assert_evidence, on_grid
from tests.model.lazy import ifelse

normal = stats.norm.logpdf
SKEWED = np.r_[stats.skewnorm.ppf((np.arange(300) + 0.5) / 300, 10), -1.2]


def skew_normal():
    with pm.Model() as model:
        pm.SkewNormal("y", mu=pm.Normal("mu"), sigma=1, alpha=10, observed=SKEWED)
    return model


def skew_normal_density(mu):
    return stats.skewnorm.logpdf(SKEWED, 10, mu[:, None]).sum(1) + normal(mu)


def skew_normal_draws():
    grid, rng = np.linspace(-0.3, 0.2, 2001), np.random.default_rng(0)
    shares = np.cumsum(special.softmax(skew_normal_density(grid)))
    return as_posterior(mu=np.interp(rng.random(SHAPE), shares, grid))


@pytest.mark.parametrize(
    ("method", "draws"), [("auto", False), ("auto", True), ("bridge", True), ("laplace", False)]
)
def test_skew_normal_with_an_outlier(method, draws):
    idata, truth = skew_normal_draws() if draws else None, on_grid(skew_normal_density, -2, 1)
    assert_evidence(truth, skew_normal(), idata, method=method, largest_error=0.01)


def test_a_region_of_that_model():
    result = bft.region_test(
        skew_normal_draws(), "mu > 0", model=skew_normal(), random_seed=1, progressbar=False
    )
    above, below = on_grid(skew_normal_density, 0, 0.2), on_grid(skew_normal_density, -0.4, 0)
    assert abs(result.log_bf - (above - below)) < 4 * result.error < 0.1


def far_row(link, far):
    x, y = np.r_[np.tile([-1.0, 1], 1000), far], np.r_[np.tile([0, 1], 1000), 0]
    y[:400:2], y[1:200:2] = 1, 0
    with pm.Model() as model:
        pm.Bernoulli("y", link(pm.Normal("b") * x), observed=y)
    return model, x, y


@pytest.mark.parametrize(
    ("link", "far", "log_p", "log_q"),
    [
        (
            lambda z: 1 - pt.exp(-pt.exp(z)),
            5,
            lambda z: np.log(-np.expm1(-np.exp(z))),
            lambda z: -np.exp(z),
        ),
        (lambda z: 1 / (1 + pt.exp(-z)), 60, special.log_expit, lambda z: special.log_expit(-z)),
        (pm.math.invprobit, 14, special.log_ndtr, lambda z: special.log_ndtr(-z)),
        (
            lambda z: (1 + pt.tanh(z / 2)) / 2,
            60,
            special.log_expit,
            lambda z: special.log_expit(-z),
        ),
    ],
)
def test_written_links_with_a_far_row(link, far, log_p, log_q):
    model, x, y = far_row(link, far)

    def log_f(b):
        return np.where(y, log_p(b[:, None] * x), log_q(b[:, None] * x)).sum(1) + normal(b)

    assert_evidence(on_grid(log_f, 0, 2.5, 1001), model)


def test_rounding_that_cannot_be_undone_is_refused():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=1000), -60]
    y = np.r_[np.digitize(x[:-1] + rng.logistic(size=1000), [-1, 1]), 2]
    with pm.Model() as model:
        pm.OrderedLogistic("y", pm.Normal("b") * x, np.array([-1.0, 1]), observed=y)
    with pytest.raises(bft.UnsupportedModelError, match=r"in 'y' rounds to 0 or 1.*logit_p="):
        bft.evidence(model, random_seed=1)


def test_a_written_mixture_that_underflows_everywhere():
    y = np.array([0.1, -0.4, 60.0])
    with pm.Model() as model:
        parts = pm.logp(pm.Normal.dist(pm.Normal("mu", 0, 0.1) + np.c_[[0, 1]], 1), y) - np.log(2)
        pm.Potential("fit", pt.log(pt.exp(parts).sum(axis=0)))

    def log_f(mu):
        each = np.logaddexp(normal(y, mu[:, None]), normal(y, mu[:, None] + 1)) - np.log(2)
        return each.sum(1) + normal(mu, 0, 0.1)

    assert_evidence(on_grid(log_f, -1, 2), model, potentials={"fit": "likelihood"})


def test_an_underflow_inside_groups_that_are_integrated_out():
    y = np.tile(stats.skewnorm.ppf((np.arange(100) + 0.5) / 100, 10), (5, 1))
    y[0, 0] = -2
    with pm.Model() as model:
        pm.SkewNormal("y", mu=pm.Normal("mu", shape=(5, 1)), sigma=1, alpha=10, observed=y)
    truth = sum(
        on_grid(lambda m, r=r: stats.skewnorm.logpdf(r, 10, m[:, None]).sum(1) + normal(m), -2, 1)
        for r in y
    )
    assert_evidence(truth, model, largest_error=0.005)


def test_a_shape_that_follows_a_parameter():
    y = np.r_[np.zeros(14), np.full(6, 3.0)]
    with pm.Model() as model:
        k, rows = pm.DiscreteUniform("k", 1, 19), pt.as_tensor(y)
        after = pm.Normal("d", 0, 3) * pt.ones_like(rows[k:])
        pm.Normal("y", pt.concatenate([pt.zeros_like(rows[:k]), after]), 1, observed=y)
    each = [
        stats.multivariate_normal.logpdf(y, cov=np.eye(20) + 9 * np.outer(a, a))
        for a in np.arange(20) >= np.arange(1, 20)[:, None]
    ]
    assert_evidence(special.logsumexp(each) - np.log(19), model)
    with pytest.raises(bft.UnsupportedModelError, match="shape in the model depends"):
        bft.evidence(model, method="analytic")


def test_a_branch_that_is_not_taken_may_be_out_of_range():
    with pm.Model() as model:
        k, b = pm.DiscreteUniform("k", 0, 3), pm.Normal("b", shape=3)
        pm.Normal("y", ifelse(k < 3, b[k], np.float64(0)), 1, observed=1.0)
    assert_evidence(np.log(0.75 * stats.norm.pdf(1, 0, 2**0.5) + 0.25 * stats.norm.pdf(1)), model)


def test_complex_data():
    gain, y = np.array([1 + 1j, 2j, 3 - 4j]), np.array([1.5, 2.0, 5.1])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pt.abs(pm.Data("gain", gain)), 0.3, observed=y)
    covariance = 0.09 * np.eye(3) + np.outer(abs(gain), abs(gain))
    assert_evidence(stats.multivariate_normal.logpdf(y, cov=covariance), model)


@pytest.mark.parametrize("part", ["abs", "real"])
def test_a_complex_function_of_a_parameter(part):
    wave, y = np.exp(-1j * np.linspace(0.1, 3, 5)), np.array([4, 2, 1, 0.5, 0.3])
    with pm.Model() as model:
        rate = getattr(pt, part)(1 - pm.Uniform("phi", -0.9, 0.9) * wave) ** 2
        pm.Exponential("y", rate, observed=y)

    def log_f(phi):
        rate = getattr(np, part)(1 - phi[:, None] * wave) ** 2
        return stats.expon.logpdf(y, scale=1 / rate).sum(1) - np.log(1.8)

    assert_evidence(on_grid(log_f, -0.9, 0.9), model)


def test_a_users_operation_with_a_familiar_name_that_rejects_far_points():
    class Det(Op):
        itypes, otypes = (pt.dmatrix,), (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            if inputs[0].max() > 1e4:
                raise ValueError("too large")
            outputs[0][0] = np.asarray(np.linalg.slogdet(inputs[0])[1])

    y = np.array([1, 0.6, 0.3])
    with pm.Model() as model:
        pm.Normal("y", Det()(np.eye(2) * (1 + pm.HalfCauchy("k", 100))), 0.2, observed=y)

    def log_f(k):
        return normal(y, 2 * np.log1p(k)[:, None], 0.2).sum(1) + stats.halfcauchy.logpdf(k, 0, 100)

    assert_evidence(on_grid(log_f, 0, 4), model)


def test_a_solve_that_reads_one_triangle():
    matrix, y = np.array([[2.0, 0.5], [-30.0, 1.0]]), np.array([0.3, 1.2])
    with pm.Model() as model:
        mean = pt.linalg.solve(matrix, pm.Normal("b", shape=2), assume_a="pos")
        pm.Normal("y", mean, 1, observed=y)
    inverse = np.linalg.inv([[2.0, 0.5], [0.5, 1.0]])
    assert_evidence(stats.multivariate_normal.logpdf(y, cov=np.eye(2) + inverse @ inverse), model)


def arctan_model():
    with pm.Model() as model:
        pm.Normal("y", pt.arctan(pm.Normal("b")), 0.3, observed=0.8)
    return model, on_grid(lambda b: normal(0.8, np.arctan(b), 0.3) + normal(b), -8, 8)


def test_a_fault_in_our_evaluation_is_caught(monkeypatch):
    monkeypatch.setitem(elementwise.FUNCTIONS, "ArcTan", np.tanh)
    model, truth = arctan_model()
    assert_evidence(truth, model, effort=0.05)


def test_a_failure_of_our_evaluation_is_survived(monkeypatch):
    def broken(node, *values):
        if "arctan" in str(node.op).lower():
            raise KeyError("a fault of ours")
        return rules.elementwise_rule(node, *values)

    monkeypatch.setitem(rules.RULES, "Elemwise", broken)
    model, truth = arctan_model()
    assert_evidence(truth, model, effort=0.05)


def test_an_operation_that_always_fails_is_a_refusal():
    class Broken(Op):
        itypes, otypes = (pt.dscalar,), (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            raise OSError("the solver is missing")

    with pm.Model() as model:
        pm.Normal("y", Broken()(pm.Normal("b")), observed=1.0)
    with pytest.raises(bft.UnsupportedModelError, match="the solver is missing"):
        bft.evidence(model)


def test_rounding_is_seen_when_a_discrete_variable_is_summed_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = 1 * (rng.random(300) < special.ndtr(2 * x))
    x[0], y[0] = 9, 0
    with pm.Model() as model:
        eta = pm.Normal("b", 0, 2) * x + 0.2 * pm.Bernoulli("k", 0.5)
        pm.Bernoulli("y", p=(1 + pt.erf(eta / 2**0.5)) / 2, observed=y)
    b, step = np.linspace(-1, 4, 4001, retstep=True)
    terms = [special.log_ndtr((2 * y - 1) * (b[:, None] * x + k)).sum(axis=1) for k in (0, 0.2)]
    assert_evidence(special.logsumexp(terms + stats.norm.logpdf(b, 0, 2), b=step / 2), model)
