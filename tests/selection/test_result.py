"""What a selection answers once it is made."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import pymc_bftest as bft
from pymc_bftest.model_priors import BySize, Uniform
from tests.selection.truth import brute_force, jzs, simulated

X, Y = simulated()
X = X * [1, 10, 0.1, 1, 1, 1] + 5


def test_decisions():
    found = bft.select(X, Y)
    truth = brute_force(list(X.to_numpy().T), Y, jzs)
    inclusion = pd.Series(truth["inclusion"], X.columns)
    assert found.best_model == list(X.columns[truth["marks"][truth["weights"].argmax()]])
    assert found.median_model == list(X.columns[inclusion > 0.5])
    assert found.choose(false_inclusion=1, false_exclusion=3) == list(X.columns[inclusion > 0.25])
    for fdr in (0.01, 0.2, 0.5):
        chosen = found.choose(fdr=fdr)
        assert (1 - inclusion[chosen]).sum() <= fdr * len(chosen)
        assert len(chosen) == 6 or (1 - inclusion.nlargest(len(chosen) + 1)).mean() > fdr
    with pytest.raises(bft.InputError, match="either fdr"):
        found.choose()


def test_one_model_with_a_wide_prior_gives_the_classical_intervals():
    weights = np.linspace(1, 9, 60)
    found = bft.select(
        X,
        Y,
        slab=bft.GPrior(1e9),
        model_prior=BySize([0] * 6 + [1]),
        weights=weights,
        random_seed=1,
    )
    fit = sm.WLS(Y, sm.add_constant(X), weights).fit()
    # The posterior has n - 1 degrees of freedom where least squares has n - 7.
    widen = stats.t.ppf(0.975, 59) * np.sqrt(53 / 59)
    tolerance = 4 * 2.7 / np.sqrt(4000)  # a 2.5% quantile's error, in standard deviations
    table = found.coefficients()
    np.testing.assert_allclose(table["mean"], fit.params, rtol=1e-6)
    np.testing.assert_allclose(
        (table["upper"] - table["mean"]) / fit.bse.to_numpy(), widen, atol=tolerance
    )
    classical = fit.get_prediction(sm.add_constant(X + 1)[:5], weights=2.0)
    for kind, se in (("mean", classical.se_mean), ("observation", classical.se_obs)):
        predicted = found.predict((X + 1)[:5], kind=kind, weights=2.0)
        np.testing.assert_allclose(predicted["mean"], classical.predicted_mean, rtol=1e-6)
        np.testing.assert_allclose(
            (predicted["mean"] - predicted["lower"]) / se, widen, atol=tolerance
        )


@pytest.mark.parametrize(
    ("family", "slab"),
    [
        ("gaussian", bft.JZS()),
        ("gaussian", bft.HyperG()),
        ("gaussian", bft.Moment.dist(0, 0.3)),
        ("logistic", None),
        ("poisson", bft.Moment.dist(0, 0.3)),
    ],
)
def test_draws_have_the_averaged_means(family, slab):
    y = {"gaussian": Y, "logistic": Y > 0, "poisson": np.exp(Y / 2).round()}[family]
    found = bft.select(X, y, family=family, slab=slab, include="v4", random_seed=1)
    tree = found.draws()
    draws = tree["posterior"].to_dataset().stack(sample=["chain", "draw"])
    for name, means in (
        ("coef", found.coef),
        ("included", found.inclusion),
        ("intercept", found.intercept),
    ):
        error = draws[name].std("sample") / np.sqrt(4000) + 1e-4
        assert (abs(draws[name].mean("sample") - np.array(means)) < 4 * error).all()
    assert ((draws["coef"] == 0).to_numpy() == (draws["included"] == 0).to_numpy()).all()
    assert az.ess(tree, var_names=["intercept"])["intercept"] > 3000


def test_detection_limits_are_in_each_columns_units():
    X, y = simulated(4000, 5, correlation=0.01, effects=(1,))
    X["v4"] = 100 * (0.8 * X["v0"] + 0.6 * X["v4"])
    limits = bft.select(X, 3 * y).detection_limits()
    scale = 3 * np.sqrt(2 * np.log(5) / 4000) / X.std()
    np.testing.assert_allclose(limits["beta_min"], scale, rtol=0.05)
    np.testing.assert_allclose(limits["beta_min_adjusted"], scale / [1, 1, 1, 1, 0.6], rtol=0.05)


def test_terms_that_share_a_signal():
    X, y = simulated(100, 6, correlation=0.1, effects=(0.5,))
    X[["v4", "v5"]] = X[["v0"]].to_numpy() + 0.05 * X[["v4", "v5"]]
    truth = brute_force(list(X.to_numpy().T), y, jzs)
    (group,) = bft.select(X, y).signal_groups().itertuples()
    assert set(group.terms) == {"v0", "v4", "v5"} and group.largest_inclusion < 0.5
    assert group.at_least_one == pytest.approx(
        truth["weights"] @ truth["marks"][:, [0, 4, 5]].any(axis=1)
    )


def test_rerunning():
    found = bft.select(X, Y, slab=bft.GPrior())
    assert found.slab_scale == ("g", 60)
    direct = bft.select(X, Y, slab=bft.GPrior(5), model_prior=Uniform())
    for again in (
        found.rerun(slab=bft.GPrior(5), model_prior=Uniform()),
        found.with_slab_scale(5).rerun(model_prior=Uniform()),
    ):
        pd.testing.assert_frame_equal(again.summary(), direct.summary())


@pytest.mark.parametrize("written", [False, True])
def test_a_saved_selection_is_whole(written, tmp_path):
    bands = pd.cut(X["v3"], [-np.inf, 4, 5, np.inf])
    data = X.assign(f=pd.Categorical(list("abc") * 20, categories=list("czab")), band=bands)
    if written:
        data["y"] = Y > 0
        found = bft.select(
            "y ~ v0 * f + scale(v1) + band", data, family="logistic", method="sample"
        )
    else:
        found = bft.select(data, Y, include="v1")
    found.to_netcdf(tmp_path / "found.nc")
    loaded = bft.from_netcdf(tmp_path / "found.nc")
    assert loaded.report() == found.report()
    pd.testing.assert_frame_equal(loaded.predict(data[:3]), found.predict(data[:3]))
    pd.testing.assert_frame_equal(loaded.rerun().summary(), found.summary())


@pytest.mark.parametrize(
    ("family", "slab"),
    [
        ("gaussian", bft.GPrior()),
        ("gaussian", bft.JZS()),
        ("gaussian", bft.HyperG(4)),
        ("gaussian", pm.Normal.dist(0, 0.5)),
        ("logistic", bft.GPrior()),
        ("poisson", None),
    ],
)
def test_a_subsets_model_has_the_selections_bayes_factor(family, slab):
    y = {"gaussian": 1e3 * Y, "logistic": Y > 0, "poisson": np.exp(Y / 2).round()}[family]
    found = bft.select(X[["v0", "v2"]], y, family=family, slab=slab, random_seed=1)
    top = found.top_models().query("size == 2").iloc[0]
    compared = bft.bayes_factor(found.to_model(top["terms"]), found.to_model([]), random_seed=1)
    # The wide prior on log σ is not quite flat, which is worth about 0.01.
    assert abs(compared.log_bf - top["log_bf"]) < 0.02 + 4 * np.hypot(
        compared.error, top["log_bf_error"]
    )


def test_the_median_model_of_columns_with_boolean_labels():
    X, y = simulated(100, 2, effects=(1.0,))
    found = bft.select(X.set_axis([True, False], axis=1), y)
    assert found.median_model == [True] and len(found.detection_limits()) == 2
