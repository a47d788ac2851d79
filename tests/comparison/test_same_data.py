"""Models of different data are refused, and the same data are known in any form."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_bftest as bft
from pymc_bftest.comparison.same_data import Compared, check_same_data
from pymc_bftest.model.data.observations import is_distinctive, read_observations
from pymc_bftest.model.dists import read_dist
from pymc_bftest.results import Observations

RNG = np.random.default_rng(0)
N = 40
X, Z, Y, W = RNG.normal(size=(4, N))
LINE, ORDER = np.linspace(-2, 2, N), RNG.permutation(N)
DIED, SMOKER = (np.median(Y + X) < Y + X) * 1, (np.median(W) < W) * 1
ARM = np.arange(N) % 2
ONE_HOT = np.eye(4, dtype=int)[np.arange(N) % 4]
COUNTS, TRIALS = np.array([3, 5, 0, 7]), np.array([10, 12, 9, 7])


def scores(x, quantile=stats.norm.ppf):
    return quantile((stats.rankdata(x) - 3 / 8) / (len(x) + 1 / 4))


def predictor(*columns):
    if not columns:
        return pm.Normal("a")
    return np.column_stack(columns) @ pm.Normal("b", shape=len(columns))


def normal(y, *columns, name="y"):
    return lambda: pm.Normal(name, predictor(*columns), 1, observed=y)


def logistic(y, *columns, name="y"):
    return lambda: pm.Bernoulli(name, logit_p=predictor(*columns), observed=y)


def binomial(y, n, family=pm.Binomial):
    if family is pm.BetaBinomial:
        return lambda: family("y", n=n, alpha=pm.HalfNormal("a"), beta=1, observed=y)
    shared = (0.5,) if family is pm.ZeroInflatedBinomial else ()
    return lambda: family("y", *shared, n=n, p=pm.Beta("p", 1, 1), observed=y)


def multinomial(y, x=None):
    def define():
        eta = pm.Normal("b", shape=y.shape[-1])
        p = pm.math.softmax(eta if x is None else x[:, None] * eta, axis=-1)
        pm.Multinomial("y", y.sum(axis=-1), p, observed=y)

    return define


def poisson(y):
    return lambda: pm.Poisson("y", pm.HalfNormal("rate"), observed=y)


def censored(y, **bounds):
    return lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("a")), **bounds, observed=y)


def by_arm(y, arm):
    return lambda: pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=2)[arm], observed=y)


def split(y, arm, order=(0, 1)):
    return lambda: [
        pm.Bernoulli(f"y{k}", pm.Beta(f"p{k}", 1, 1), observed=y[arm == k]) for k in order
    ]


def potential(y, x, family=pm.Normal, key="mu", link=lambda eta: eta, **others):
    def define():
        dist = family.dist(**{key: link(pm.Normal("b") * x)}, **others)
        pm.Potential("fit", pm.logp(dist, y() if callable(y) else y).sum())

    return define


def by_hand(y, x, scale=1 + LINE**2):
    def define():
        z = (y - pm.Normal("b") * x) / scale
        pm.Potential("fit", -(z**2) / 2 - np.log(scale) - np.log(2 * np.pi) / 2)

    return define


def walk(y):
    return lambda: pm.Normal("y", pm.Normal("step", shape=N).cumsum(), observed=y)


def with_tail(y, limits):
    def define():
        a = pm.Normal("a")
        pm.Normal("y", a, observed=y)
        pm.Potential("tail", pm.logcdf(pm.Normal.dist(a), limits))

    return define


def in_data(y, x):
    return lambda: pm.Bernoulli(
        "y", logit_p=pm.Normal("b") * pm.Data("x", x), observed=pm.Data("held", y)
    )


def built(define):
    with pm.Model() as model:
        define()
    return model


def side(name, define):
    model = built(define)
    laws = {rv: read_dist(rv) for rv in model.basic_RVs}
    record = read_observations(model, laws, model.potentials)
    return Compared(name, record, dict.fromkeys(p.name for p in model.potentials), model)


E = np.exp(Y)
BINARY = {"family": pm.Bernoulli, "key": "logit_p"}
DIFFERENT = {
    "one-hot, other counts": (
        multinomial(ONE_HOT),
        multinomial(np.eye(4, dtype=int)[np.repeat(range(4), [34, 2, 2, 2])]),
    ),
    "one-hot, other counts, one predictor": (
        multinomial(ONE_HOT, X),
        multinomial(np.eye(4, dtype=int)[np.repeat(range(4), [34, 2, 2, 2])], X),
    ),
    "one-hot, other rows": (multinomial(ONE_HOT, X), multinomial(ONE_HOT[ORDER], X)),
    "balanced": (logistic((LINE > 0) * 1, LINE, name="died"), logistic(ARM, LINE, name="smoker")),
    "balanced, one name": (logistic(DIED, X), logistic(SMOKER, X)),
    "balanced, in pm.Data": (in_data(DIED, X), in_data(SMOKER, X)),
    "balanced, other predictors": (logistic(DIED, X), logistic(SMOKER, Z)),
    "balanced, each cut from its predictor": (
        logistic((np.median(X) < X) * 1, X),
        logistic((np.median(Z) < Z) * 1, Z),
    ),
    "balanced, against a null": (logistic(DIED, X, name="died"), logistic(SMOKER, name="smoker")),
    "normal scores": (normal(scores(Y), X), normal(scores(W), Z)),
    "exponential scores": (
        normal(scores(Y, stats.expon.ppf), X),
        normal(scores(W, stats.expon.ppf), Z),
    ),
    "ranks": (normal(stats.rankdata(Y), X), normal(stats.rankdata(W), Z)),
    "ranks in time": (walk(stats.rankdata(Y)), walk(stats.rankdata(W))),
    "quantile-normalised": (normal(Y, X), normal(np.sort(Y)[np.argsort(np.argsort(W))], X)),
    "only the outcome sorted": (normal(Y, X), normal(np.sort(Y), X, Z)),
    "trials": (binomial([3, 5], 10), binomial([3, 5], 100)),
    "trials, by row": (binomial(COUNTS, TRIALS), binomial(COUNTS, np.roll(TRIALS, 2))),
    "trials, beta-binomial": (binomial(COUNTS, 10), binomial(COUNTS, 20, pm.BetaBinomial)),
    "trials, zero-inflated": (binomial(COUNTS, 10), binomial(COUNTS, 20, pm.ZeroInflatedBinomial)),
    "trials, Bernoulli": (logistic(DIED), binomial(DIED, 2)),
    "multinomial and Poissons": (multinomial(COUNTS), poisson(COUNTS)),
    "other margins": (multinomial(COUNTS), multinomial(COUNTS.reshape(2, 2))),
    "Dirichlet and betas": (
        lambda: pm.Dirichlet("y", np.ones(3), observed=[0.2, 0.3, 0.5]),
        lambda: pm.Beta("y", 1, 2, observed=[0.2, 0.3, 0.5]),
    ),
    "other rows censored": (
        censored(Y, lower=None, upper=np.where(DIED, Y, np.inf)),
        censored(Y, lower=None, upper=np.where(SMOKER, Y, np.inf)),
    ),
    "other side censored": (
        censored(Y, lower=None, upper=np.where(DIED, Y, np.inf)),
        censored(Y, lower=np.where(DIED, Y, -np.inf), upper=None),
    ),
    "Potentials on y and log y": (potential(E, X), potential(Y, X)),
    "Potentials, log in the graph": (
        potential(lambda: pm.Data("y", E), X),
        potential(lambda: pt.log(pm.Data("y", E)), X),
    ),
    "Potentials, known scales": (potential(E, X, sigma=1 + Z**2), potential(Y, X, sigma=1 + Z**2)),
    "Potentials, balanced": (potential(DIED, X, **BINARY), potential(SMOKER, X, **BINARY)),
    "Potential on the predictor": (potential(X, Y), normal(Y, X)),
    "Potential of counts and a density": (
        potential(COUNTS, X[:4], pm.Poisson, link=pt.exp),
        normal(COUNTS),
    ),
    "Potentials beside the same outcome": (with_tail(Y, X), with_tail(Y, Z)),
    "a Potential in only one": (with_tail(Y, X), normal(Y)),
    "by hand, y and log y": (by_hand(E, X), by_hand(Y, X)),
    "by hand, balanced": (by_hand(DIED, X), by_hand(SMOKER, X)),
    "by hand, on the predictor": (by_hand(X, Y), normal(Y, X)),
}
SAME = {
    "other names": (logistic(DIED, X, name="died"), logistic(DIED, Z, name="outcome")),
    "split": (normal(Y), lambda: [pm.Normal(f"y{k}", observed=Y[k == ARM]) for k in (1, 0)]),
    "split and pooled": (split(DIED, ARM), logistic(DIED)),
    "split and indexed": (split(DIED, SMOKER, (1, 0)), by_arm(DIED, SMOKER)),
    "variables in another order": (split(DIED, ARM), split(DIED, ARM, (1, 0))),
    "sorted": (normal(Y, X), normal(np.sort(Y), Z[np.argsort(Y)])),
    "sorted and rounded": (normal(Y.round(1), X), normal(Y[ORDER].round(1), Z[ORDER])),
    "binary rows": (logistic(DIED, X), logistic(DIED[ORDER], Z[ORDER], X[ORDER], name="other")),
    "binary rows in pm.Data": (in_data(DIED, X), in_data(DIED[ORDER], X[ORDER])),
    "binary rows in other units": (logistic(DIED, X, W), logistic(DIED[ORDER], 3 * X[ORDER] + 1)),
    "binary rows by arm": (logistic(DIED, ARM, X), by_arm(DIED[ORDER], ARM[ORDER])),
    "binary rows, against a null": (logistic(DIED, X), logistic(DIED[ORDER])),
    "scores": (normal(scores(Y), X, W), normal(scores(Y)[ORDER], X[ORDER], Z[ORDER])),
    "one-hot rows": (multinomial(ONE_HOT, X), multinomial(ONE_HOT[ORDER], X[ORDER])),
    "one-hot rows, no predictor": (multinomial(ONE_HOT), multinomial(ONE_HOT[ORDER])),
    "Bernoulli and one trial": (logistic(DIED), binomial(DIED, 1)),
    "beta-binomial": (binomial(COUNTS, TRIALS), binomial(COUNTS, TRIALS, pm.BetaBinomial)),
    "zero-inflated": (binomial(COUNTS, TRIALS), binomial(COUNTS, TRIALS, pm.ZeroInflatedBinomial)),
    "binomial rows": (binomial(COUNTS, TRIALS), binomial(COUNTS[::-1], TRIALS[::-1])),
    "binomial and Poisson": (binomial(COUNTS, 1000), poisson(COUNTS)),
    "Dirichlet-multinomial": (
        multinomial(COUNTS),
        lambda: pm.DirichletMultinomial("y", 15, np.ones(4), observed=COUNTS),
    ),
    "Tobit and hurdle": (
        censored(np.maximum(Y, 0), lower=0, upper=None),
        lambda: pm.HurdleLogNormal("y", 0.5, observed=np.maximum(Y, 0)),
    ),
    "Potentials, other predictors": (potential(Y, X), potential(Y, Z, pm.StudentT, nu=4)),
    "Potentials, normal and lognormal": (potential(E, X), potential(E, Z, pm.LogNormal)),
    "Potential, log in the graph": (
        potential(lambda: pt.log(pm.Data("y", E)), X),
        normal(np.log(E)),
    ),
    "Potential, binary rows": (potential(DIED, X, **BINARY), logistic(DIED[ORDER], X[ORDER])),
    "Potential for censored values": (
        with_tail(Y[Y > 0], np.zeros((Y <= 0).sum())),
        censored(np.maximum(Y, 0), lower=0, upper=None),
    ),
    "Potential of a fixed density": (
        with_tail(Y, X),
        lambda: [pm.Normal("y", observed=Y), pm.Potential("tail", pm.logcdf(pm.Normal.dist(), X))],
    ),
    "by hand, other predictors": (by_hand(Y, X), by_hand(Y, Z)),
    "by hand and observed": (by_hand(Y, X), normal(Y[ORDER])),
    "by hand and pm.logp": (by_hand(Y, X), potential(Y, Z)),
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_different_data_are_refused(case):
    sides = [side(name, define) for name, define in zip("ab", DIFFERENT[case], strict=True)]
    for pair in (sides, sides[::-1]):
        with pytest.raises(bft.DataMismatchError, match="assume_same_data=True"):
            check_same_data(pair)


@pytest.mark.parametrize("case", SAME)
def test_the_same_data_are_accepted(case):
    sides = [side(name, define) for name, define in zip("ab", SAME[case], strict=True)]
    assert len(check_same_data(sides)) == len(check_same_data(sides[::-1])) <= 1


@pytest.mark.parametrize(
    ("dist", "data"),
    [
        (lambda m: pm.Normal.dist(3, m), E),
        (lambda m: pm.Normal.dist(X, m), E),
        (lambda m: pm.Normal.dist(Z + m, 1 + W**2), E),
        (lambda m: pm.Cauchy.dist(m * X, 1), E),
        (lambda m: pm.Laplace.dist(m * X, 1), E),
        (lambda m: pm.Logistic.dist(m * X, 1), E),
        (lambda m: pm.Gumbel.dist(m * X, 1), E),
        (lambda m: pm.SkewNormal.dist(mu=m * X, alpha=Z), E),
        (lambda m: pm.Exponential.dist(pt.exp(m * X)), E),
        (lambda m: pm.Gamma.dist(2, pt.exp(m * X)), E),
        (lambda m: pm.Weibull.dist(2, pt.exp(m * X)), E),
        (lambda m: pm.Beta.dist(pt.exp(m * X), 2), E / (1 + E)),
        (lambda m: pm.TruncatedNormal.dist(m * X, lower=0), E),
        (lambda m: pm.Censored.dist(pm.Normal.dist(m * X), lower=None, upper=E + DIED), E),
        (lambda m: pm.NormalMixture.dist([0.3, 0.7], m * np.array([1, 2]), 1), E),
        (lambda m: pm.MvNormal.dist(m * X, np.eye(N)), E),
        (lambda m: pm.Binomial.dist(TRIALS, logit_p=m * X[:4]), COUNTS),
        (lambda m: pm.NegativeBinomial.dist(pt.exp(m * X[:4]), 2), COUNTS),
        (lambda m: pm.ZeroInflatedPoisson.dist(0.5, pt.exp(m * X[:4])), COUNTS),
        (lambda m: pm.Categorical.dist(logit_p=m * X[:8]), COUNTS),
    ],
)
def test_the_outcome_of_a_potential_is_read(dist, data):
    read = side("a", lambda: pm.Potential("fit", pm.logp(dist(pm.HalfNormal("m")), data))).outcomes
    assert read.ordered_digest == side("b", normal(data)).outcomes.ordered_digest


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(20, 300), st.integers(0, 2**32))
def test_samples_are_distinctive_and_scores_are_not(n, seed):
    sample = np.random.default_rng(seed).normal(size=n)
    assert is_distinctive(np.sort(sample))
    for quantile in (stats.norm.ppf, stats.expon.ppf, np.sqrt, lambda p: np.floor(10 * p)):
        assert not is_distinctive(np.sort(scores(sample, quantile)))
        assert not is_distinctive(np.sort(scores(sample, quantile).round(4)))


def test_a_null_between_two_outcomes_does_not_join_them():
    defined = {"null": logistic(DIED), "died": logistic(DIED, X), "smoker": logistic(SMOKER, X)}
    with pytest.raises(bft.DataMismatchError, match=r"'died'.*'smoker'"):
        bft.compare({name: built(define) for name, define in defined.items()})


def test_the_way_out():
    models = [built(binomial([3, 5], n)) for n in (10, 100)]
    with pytest.raises(bft.DataMismatchError, match="numbers of trials"):
        bft.bayes_factor(*models)
    result = bft.bayes_factor(*models, assume_same_data=True)
    ten, hundred = (
        stats.betabinom.logpmf(3, n, 1, 1) + stats.betabinom.logpmf(5, n, 4, n - 2)
        for n in (10, 100)
    )
    assert result.log_bf == pytest.approx(ten - hundred, abs=1e-6 + 4 * result.error)


def saved(define, **options):
    return bft.from_datatree(bft.evidence(built(define), **options).to_datatree())


def test_saved_results_are_checked_too():
    with pytest.raises(bft.DataMismatchError, match="numbers of trials"):
        bft.bayes_factor(saved(binomial([3, 5], 10)), saved(binomial([3, 5], 100)))
    with pytest.raises(bft.DataMismatchError, match="different orders"):
        bft.bayes_factor(saved(logistic(DIED, X)), saved(logistic(SMOKER, X)))
    roles = {"potentials": {"fit": "likelihood"}}
    with pytest.raises(bft.DataMismatchError, match="different values"):
        bft.bayes_factor(saved(potential(E, X), **roles), saved(potential(Y, X), **roles))
    shuffled = bft.bayes_factor(saved(normal(Y, X)), saved(normal(Y[ORDER], X[ORDER])))
    assert shuffled.log_bf == pytest.approx(0, abs=1e-9)


def test_data_that_were_replaced_since_are_no_witness():
    model = built(in_data(SMOKER, X))
    earlier = bft.evidence(model)
    pm.set_data({"held": DIED[ORDER], "x": X[ORDER]}, model)
    with pytest.raises(bft.DataMismatchError):
        bft.bayes_factor(earlier, built(logistic(DIED, X)))


@pytest.mark.parametrize(
    ("old", "new", "accepted"),
    [
        (binomial(COUNTS, TRIALS), binomial(COUNTS, TRIALS), True),
        (multinomial(COUNTS), multinomial(COUNTS), True),
        (normal(Y, X), normal(Y[ORDER], Z[ORDER]), True),
        (potential(Y, X), potential(Y, Z), True),
        (potential(Y, X), normal(Y), True),
        (with_tail(Y, X), with_tail(Y, X), True),
        (logistic(DIED, X), logistic(SMOKER, X), False),
        (potential(E, X), potential(Y, X), False),
    ],
)
def test_a_result_in_the_first_format_can_be_compared(old, new, accepted):
    record = side("old", old).observations
    kept = ("sizes", "digest", "ordered_digest", "n_discrete", "potential_digests")
    record = Observations(**{name: getattr(record, name) for name in kept})
    sides = [Compared("old", record, {}, None), side("new", new)]
    if accepted:
        assert len(check_same_data(sides)) <= 1
    else:
        with pytest.raises(bft.DataMismatchError):
            check_same_data(sides)
