import gc
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from tests.exact import SHAPE, as_posterior, normal_slab_evidence, normal_slab_posterior

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(30, 2)), columns=["a", "b"])
Y = RNG.normal(0.4 * X["a"])
SUBSETS = {"none": [], "a": ["a"], "b": ["b"], "both": ["a", "b"]}
TRUTHS = pd.Series({k: normal_slab_evidence(X[v].to_numpy(), Y, 1) for k, v in SUBSETS.items()})


def regression(terms, y=Y):
    with pm.Model(coords={"term": terms}) as model:
        mean = X[terms].to_numpy()[: len(y)] @ pm.Normal("beta", dims="term") if terms else 0
        pm.Normal("y", mean, 1, observed=y)
    return model


def fitted(terms):
    if not terms:
        return regression(terms)
    draws = RNG.multivariate_normal(*normal_slab_posterior(X[terms].to_numpy(), Y, 1), SHAPE)
    posterior = as_posterior(beta=draws)["posterior"].to_dataset()
    return regression(terms), posterior.rename(beta_dim_0="term").assign_coords(term=terms)


@pytest.fixture(scope="module")
def table():
    return bft.compare({name: fitted(terms) for name, terms in SUBSETS.items()}, terms=SUBSETS)


def test_the_sources_of_a_bayes_factors_error_add_up_to_it():
    exact = bft.evidence(regression(["a"]))
    top = replace(exact, error=0.05, error_sources={"Monte Carlo": 0.03, "a tail": 0.04})
    bottom = replace(exact, error=0.04, error_sources={"Monte Carlo": 0.04})
    result = bft.bayes_factor(top, bottom)
    assert result.error_sources == pytest.approx({"Monte Carlo": 0.05, "a tail": 0.04})
    assert "in nats: Monte Carlo 0.05; a tail 0.04." in result.report()
    assert bft.from_datatree(result.to_datatree()).error_sources == result.error_sources
    from_old_file = bft.bayes_factor(top, replace(bottom, error_sources={}))
    assert np.linalg.norm([*from_old_file.error_sources.values()]) == pytest.approx(result.error)
    assert bft.bayes_factor(top, replace(bottom, error_is_bound=True)).error_sources == {}


def test_bayes_factor_takes_every_kind_of_fit():
    truth = TRUTHS["a"] - TRUTHS["none"]
    for fit in (regression(["a"]), fitted(["a"]), bft.evidence(regression(["a"]))):
        result = bft.bayes_factor(fit, regression([]), prior_odds=0.25)
        assert result.log_bf == pytest.approx(truth)
        assert result.posterior_prob == pytest.approx(special.expit(truth + np.log(0.25)))


def test_every_form_names_numerator_and_denominator():
    result = bft.bayes_factor(regression(["b"]), regression([]), names=("slope", "flat"))
    assert result.bf < 1
    for text in (repr(result), result.report(), result._repr_html_().replace("&#x27;", "'")):
        assert "'slope' over 'flat'" in text
        assert f"favour 'flat' by {1 / result.bf:.4g}" in text
    assert result.summary().loc[0, ["numerator", "denominator"]].tolist() == ["slope", "flat"]


def test_table_matches_enumeration(table):
    summary = table.summary()
    expected = TRUTHS.sort_values(ascending=False)
    assert list(summary.index) == list(expected.index)
    assert summary["rank"].tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(summary["weight"], special.softmax(expected))
    np.testing.assert_allclose(summary["log_bf"], expected - expected.max(), atol=1e-9)
    inclusion = table.inclusion().loc["a"]
    odds = special.logsumexp(TRUTHS[["a", "both"]]) - special.logsumexp(TRUTHS[["none", "b"]])
    assert (inclusion["prior_inclusion"], inclusion["log_bf"]) == pytest.approx((0.5, odds))


@pytest.mark.parametrize(
    "prior",
    [[2, 1, 1, 2], {"both": 2, "b": 1, "a": 1, "none": 2}, bft.model_priors.BetaBinomial(1, 1)],
)
def test_prior_probabilities(table, prior):
    summary = bft.compare(table.evidences, prior, terms=SUBSETS).summary().loc[TRUTHS.index]
    np.testing.assert_allclose(summary["weight"], special.softmax(TRUTHS + np.log([2, 1, 1, 2])))


def with_values(table, log_evidences, error=0.0):
    one = table.evidences["a"]
    return {str(x): replace(one, log_evidence=float(x), error=error) for x in log_evidences}


def test_huge_gaps_stay_finite(table):
    evidences = with_values(table, [0, 960, 1070, 1095])
    weights = bft.compare(evidences).summary()["weight"]
    assert np.isfinite(weights).all()
    assert weights.sum() == pytest.approx(1)
    assert "3.568e+475" in repr(bft.bayes_factor(evidences["1095"], evidences["0"]))


def test_errors_reach_the_probabilities(table):
    values, error, runs = np.array([1.0, 0.5, 0.0]), 0.02, 20_000
    summary = bft.compare(with_values(table, values, error)).summary()
    noisy = np.random.default_rng(1).normal(values, error, (runs, 3))
    spread = special.softmax(noisy, axis=1).std(axis=0)
    np.testing.assert_allclose(summary["weight_error"], spread, rtol=4 / np.sqrt(2 * runs))


def test_processes_give_the_same_answer():
    def counts(prior):
        with pm.Model() as model:
            pm.Poisson("y", pm.LogNormal("rate", prior, shape=6).cumsum(), observed=np.arange(6))
        return model

    one, two = (bft.bayes_factor(counts(0), counts(1), random_seed=1, cores=n) for n in (1, 2))
    assert one.error > 0
    assert one.log_bf == pytest.approx(two.log_bf, abs=1e-10)


def observing(distribution, observed, **parameters):
    with pm.Model() as model:
        distribution("y", observed=observed, **parameters)
    return model


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (regression(["a"], Y[:-1]), regression([]), "29 observed values"),
        (
            observing(pm.Normal, [1.0, 2.0]),
            observing(pm.Normal, np.log([1, 2])),
            "different values",
        ),
        (
            observing(pm.Binomial, 1, n=2, p=0.5),
            observing(pm.Bernoulli, [0, 1], p=0.5),
            "same form",
        ),
        (observing(pm.Poisson, [1, 2], mu=1), observing(pm.Normal, [1, 2]), "density"),
    ],
)
def test_different_data_are_refused(first, second, cause):
    with pytest.raises(bft.DataMismatchError, match=cause):
        bft.bayes_factor(first, second)


def test_a_declared_jacobian_is_accepted():
    y = np.array([1.5, 2.0, 0.3])
    with pm.Model() as logged:
        pm.Normal("log_y", observed=np.log(y))
        pm.Potential("jacobian", pm.math.constant(-np.log(y)))
    result = bft.bayes_factor(
        logged,
        observing(pm.LogNormal, y),
        potentials={"jacobian": "likelihood"},
        assume_same_data=True,
    )
    assert result.log_bf == pytest.approx(0, abs=1e-7)


def test_a_flat_slope_is_refused_by_name():
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("slope") * X["a"].to_numpy(), 1, observed=Y)
    with pytest.raises(bft.ImproperPriorError, match=r"'alternative'.*'slope'"):
        bft.bayes_factor(flat, regression([]))
    with pytest.raises(bft.BFTestError, match="slope"):
        bft.bayes_factor(flat, regression([]), shared_improper=["slope"])


def test_a_shared_jeffreys_prior_gives_the_default_t_test():
    def sleep(effect):
        with pm.Model() as model:
            sigma = pm.math.exp(pm.Flat("log_sigma"))
            mean = pm.Cauchy("delta", 0, 0.5**0.5) * sigma if effect else 0
            pm.Normal("gain", mean, sigma, observed=[1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4])
        return model

    result = bft.bayes_factor(sleep(True), sleep(False), shared_improper=["log_sigma"])
    assert result.bf == pytest.approx(17.2589, abs=5e-5 + 4 * result.bf * result.error)


def test_a_failure_shows_in_the_table_and_survives_the_file(tmp_path):
    model, posterior = fitted(["a"])
    drifting = posterior.copy(data={"beta": np.sort(posterior["beta"].values, axis=1)})
    with pytest.warns(bft.UnreliableResultWarning):
        shaky = bft.evidence(drifting, model=model, method="bridge", on_failure="warn")
    bft.compare({"shaky": shaky, "none": regression([])}).to_netcdf(tmp_path / "table.nc")
    restored = bft.from_netcdf(tmp_path / "table.nc")
    assert restored.summary()["reliable"].to_dict() == {"shaky": False, "none": True}
    assert "NOT RELIABLE" in repr(restored)
    with pytest.raises(bft.DiagnosticError, match="'alternative' R-hat"):
        bft.bayes_factor((model, drifting), regression([]), method="bridge")


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda t: bft.compare({"only": t.evidences["a"]}), "two or more"),
        (lambda t: bft.compare(t.evidences, prior=[1, 2]), "4 weights"),
        (lambda t: bft.compare(t.evidences, prior={"a": 1}), "one entry for each"),
        (lambda t: bft.compare(t.evidences, metod="bridge"), "Did you mean 'method'"),
        (lambda t: bft.bayes_factor(fitted(["a"])[1], regression([])), "draws alone"),
        (lambda t: bft.bayes_factor(regression([]), regression([]), prior_odds=0), "prior_odds"),
        (lambda t: bft.average(t, var_names=["gamma"]), "'gamma'"),
        (lambda t: bft.average(bft.from_datatree(t.to_datatree())), "fits="),
    ],
)
def test_bad_arguments_are_named(table, call, named):
    with pytest.raises(bft.InputError, match=named):
        call(table)


def test_averaged_draws(table):
    averaged = bft.average(table, random_seed=1)
    weights = pd.Series(special.softmax(TRUTHS), TRUTHS.index)
    mean = pd.Series(0.0, X.columns)
    for name, terms in SUBSETS.items():
        mean[terms] += weights[name] * normal_slab_posterior(X[terms].to_numpy(), Y, 1)[0]

    beta, size = averaged["posterior"]["beta"], np.prod(SHAPE)
    assert beta.attrs["value_where_absent"] == 0
    assert float((beta.sel(term="b") != 0).mean()) == pytest.approx(
        weights[["b", "both"]].sum(), abs=2 / size
    )
    samples = ("chain", "draw")
    assert (abs(beta.mean(samples) - mean.to_numpy()) < 4 * beta.std(samples) / size**0.5).all()
    predicted = averaged["posterior_predictive"]["y"]
    z = (predicted.mean(samples) - (X @ mean).to_numpy()) / predicted.std(samples) * size**0.5
    assert stats.norm.sf(abs(z)).min() > 3e-5
    assert az.summary(averaged)["r_hat"].astype(float).max() < 1.01


def test_a_long_table_is_right_within_its_larger_errors():
    def scaled(nu):
        with pm.Model() as model:
            pm.Normal("y", pm.StudentT("mu", nu=nu, shape=5), observed=Y[:5])
        return model

    def truth(nu):
        grid = np.linspace(-15, 15, 3001)[:, None]
        joint = stats.t.logpdf(grid, nu) + stats.norm.logpdf(Y[:5], grid)
        return special.logsumexp(joint, b=0.01, axis=0).sum()

    thresholds = gc.get_threshold()
    table = bft.compare({nu: scaled(nu) for nu in range(3, 15)}, random_seed=1)
    for nu, evidence in table.evidences.items():
        assert abs(evidence.log_evidence - truth(int(nu))) <= 4 * evidence.error + 1e-7 < 0.01
    assert gc.get_threshold() == thresholds
