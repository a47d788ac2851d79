import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms as tr
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.model.compat import LKJ_IS_WRONG
from tests.audit.exported import PATH
from tests.audit.helpers import Y, assert_right, evidence
from tests.audit.test_corrections import build

pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore::UserWarning")]


class Cube(tr.Transform):
    name, ndim_supp = "cube", 0

    def forward(self, value, *inputs):
        return pt.arcsinh(value)

    def backward(self, value, *inputs):
        return pt.sinh(value)


def _car():
    return pm.CAR.dist(np.zeros(3), PATH, 0.5, 1.0)


REFUSALS = {
    "Flat prior inside its AR": lambda: pm.AR("x", [0.5], init_dist=pm.Flat.dist(), steps=3),
    "Flat prior inside its Mixture": lambda: pm.Mixture(
        "x", [0.5, 0.5], [pm.Flat.dist(), pm.Normal.dist()]
    ),
    "HalfFlat prior inside its LKJ": lambda: pm.LKJCholeskyCov(
        "x", n=2, eta=1, sd_dist=pm.HalfFlat.dist(shape=2)
    ),
    "Flat prior inside its CustomDist": lambda: pm.CustomDist(
        "x", dist=lambda size: pm.Flat.dist(size=size) + 1
    ),
    "contains a Flat": lambda: pm.AR("x", [0.5], init_dist=pm.Flat.dist(), observed=Y),
    "total_size": lambda: pm.Normal("x", observed=Y, total_size=50),
    "Minibatch": lambda: pm.Normal("x", observed=pm.Minibatch(Y, batch_size=2)),
    "not a variable of this model": lambda: pm.Normal("x", pm.Normal.dist(), observed=Y),
    "hand-written logp": lambda: pm.CustomDist("x", logp=lambda v: -(v**2), observed=Y),
    "default_transform=": lambda: pm.HalfNormal("x", transform=tr.log),
    "on top of another": lambda: pm.Gamma("x", 2, 2, shape=2, transform=tr.Ordered(positive=True)),
    "transform Cube": lambda: pm.Normal("x", transform=Cube()),
    "observed and has a transform": lambda: pm.Normal("x", transform=tr.log, observed=Y),
    "zerosum transform": lambda: pm.Normal("x", shape=3, transform=tr.ZeroSumTransform([-1])),
    "simplex transform": lambda: pm.Uniform("x", shape=3, default_transform=tr.simplex),
    "lacks the transform": lambda: pm.Dirichlet("x", np.ones(3), default_transform=None),
    "imputed entries": lambda: pm.Dirichlet("x", np.ones(3), observed=[0.2, np.nan, np.nan]),
    "beyond": lambda: pm.Normal("x", transform=tr.circular),
    "single values": lambda: pm.Mixture(
        "x", [0.3, 0.7], [pm.DiracDelta.dist(0.0), pm.Normal.dist()]
    ),
    "applies [cC]lip": lambda: pm.CustomDist(
        "x", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, 1)
    ),
    "random sigma": lambda: pm.ICAR("x", W=PATH, sigma=pm.HalfNormal("s")),
    "not connected": lambda: pm.ICAR("x", W=np.kron(np.eye(2, dtype=int), PATH)),
    "no neighbour": lambda: pm.CAR("x", np.zeros(4), np.pad(PATH, (0, 1)), 0.5, 1.0),
    "built from a CAR": lambda: pm.Mixture("x", [0.5, 0.5], [_car(), _car()]),
    "missing values in a predictor": lambda: pm.Normal(
        "x", pm.Normal("b") * np.array([1, np.nan]), observed=[0, 1]
    ),
    "several times": lambda: pm.Normal("x", pm.Normal("b") * pm.Data("z", Y), observed=Y[:, None]),
    "counts each value": lambda: pm.Normal("x", shape=3, observed=[1.0]),
    "sigma must be positive": lambda: pm.Normal("x", 0, -1),
    "mixture loses mass": lambda: pm.Mixture(
        "x", [0.5, 0.5], [pm.Normal.dist(0, pm.Normal("s", 1)), pm.Normal.dist()], observed=Y
    ),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal_names_the_variable_and_the_cause(cause):
    with pytest.raises(bft.UnsupportedModelError, match=cause) as refusal:
        evidence(build(REFUSALS[cause]))
    assert "'x" in str(refusal.value)


def test_an_unknown_transform_can_be_vouched_for():
    assert_right(evidence(build(REFUSALS["transform Cube"]), normalized="x"), 0)


def test_single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        model = build(lambda: pm.Normal("x"))
    with pytest.raises(bft.UnsupportedModelError, match="'x' is in float32"):
        evidence(model)


def test_a_nested_model_is_refused_and_its_root_answered():
    with pm.Model() as root:
        with pm.Model("inner") as inner:
            mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=0.5)
    with pytest.raises(bft.UnsupportedModelError, match="'inner' is nested"):
        evidence(inner)
    assert_right(evidence(root), stats.norm.logpdf(0.5, 0, np.sqrt(2)))


@pytest.mark.parametrize(
    "define",
    [lambda: pm.LKJCorr("x", n=3, eta=2), lambda: pm.LKJCorr("x", n=2, eta=pm.Gamma("e", 9, 3))],
)
def test_lkj_that_no_constant_repairs_in_old_pymc(define):
    if LKJ_IS_WRONG:
        with pytest.raises(bft.UnsupportedModelError, match=r"'x'.*6\.4"):
            evidence(build(define))
    else:
        assert_right(evidence(build(define)), 0)


@pytest.mark.parametrize(
    ("prior", "log_weight"),
    [
        (lambda: pm.HalfFlat("x"), lambda x: -pt.log(x)),
        (lambda: pm.HalfNormal("x"), lambda x: -pt.log(x)),
        (lambda: pm.Flat("x"), lambda x: -pt.log1p(x**2) / 2),
        (lambda: pm.Normal("x"), lambda x: x**4 / 1e4),
        (lambda: pm.Flat("x", shape=3), lambda x: -(pt.diff(x) ** 2)),
    ],
)
def test_a_potential_with_infinite_mass(prior, log_weight):
    model = build(lambda: pm.Potential("w", log_weight(prior())))
    with pytest.raises(bft.ImproperPriorError, match=r"'w'.*'x'"):
        evidence(model, potentials={"w": "prior"})


@pytest.mark.parametrize(
    "declared",
    [
        {"potentials": {"x": "prior"}},
        {"potentials": {"w": "both"}},
        {"potentials": ["w"]},
        {"normalized": ["z"]},
        {"normalized": [1]},
        {"shared_improper": ["w"]},
    ],
)
def test_mistaken_declarations(declared):
    model = build(lambda: pm.Potential("w", -(pm.Normal("x") ** 2)))
    with pytest.raises(bft.InputError, match=next(iter(declared))):
        evidence(model, **{"potentials": {"w": "prior"}} | declared)


def _jeffreys(*, effect, power=1):
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("jeffreys", -power * pt.log(sigma))
        pm.Normal("y", sigma * pm.Normal("delta") if effect else 0, sigma, observed=Y)
    return model


SHARED = {"shared_improper": ["sigma"], "potentials": {"jeffreys": "prior"}, "progressbar": False}


def test_jeffreys_prior_cancels_when_shared():
    n, total, squares = Y.size, Y.sum(), Y @ Y
    truth = -np.log(n + 1) / 2 - n / 2 * special.log1p(-(total**2) / (n + 1) / squares)
    result = bft.bayes_factor(
        _jeffreys(effect=True), _jeffreys(effect=False), random_seed=1, **SHARED
    )
    assert abs(result.log_bf - truth) <= 4 * result.error + 1e-7


def test_different_improper_priors_do_not_cancel():
    with pytest.raises(bft.ImproperPriorError, match="sigma"):
        bft.bayes_factor(_jeffreys(effect=True), _jeffreys(effect=False, power=2), **SHARED)


def test_a_potential_cannot_tie_a_proper_prior_to_a_shared_one():
    model = build(
        lambda: pm.Potential("jeffreys", -pt.log(pm.HalfFlat("sigma") + pm.HalfNormal("t")))
    )
    with pytest.raises(bft.ImproperPriorError, match="'jeffreys' ties"):
        evidence(model, **SHARED)


def test_a_declared_density_is_trusted_only_if_it_cannot_be_shown_wrong():
    def define(constant):
        kernel = pm.CustomDist("x", logp=lambda value: -(value**2) / 2 - constant)
        pm.Normal("y", kernel, observed=0.5)

    right = evidence(build(lambda: define(np.log(2 * np.pi) / 2)), normalized=["x"])
    assert_right(right, stats.norm.logpdf(0.5, 0, np.sqrt(2)))
    with pytest.raises(bft.UnsupportedModelError, match=r"'x' is declared normalised.* 0\.9189"):
        evidence(build(lambda: define(0)), normalized=["x"])


def test_the_data_of_likelihood_potentials_are_compared():
    def with_potential(data):
        return build(lambda: pm.Potential("w", pm.logp(pm.Normal.dist(pm.Normal("mu")), data)))

    declared = {"potentials": {"w": "likelihood"}, "random_seed": 1}
    observed = build(lambda: pm.Normal("y", pm.Normal("mu"), observed=Y))
    result = bft.bayes_factor(with_potential(Y), observed, **declared)
    assert abs(result.log_bf) <= 4 * result.error + 1e-8
    with pytest.raises(bft.DataMismatchError):
        bft.bayes_factor(with_potential(Y), with_potential(Y[1:]), **declared)


@pytest.mark.slow
def test_a_potential_with_infinite_mass_on_a_count():
    model = build(lambda: pm.Potential("w", pm.Geometric("x", 0.5) * np.log(2.5)))
    with pytest.raises(bft.UnsupportedModelError, match="'w' could not be measured"):
        evidence(model, potentials={"w": "prior"})
