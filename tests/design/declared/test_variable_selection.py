"""Multiplicity, the beta-min limit, and prediction against selection."""

from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.model_priors import Bernoulli, BetaBinomial, Uniform

analyse = partial(bft.design_analysis, random_seed=1, progressbar=False)


def selection(p, **keywords):
    return bft.design.VariableSelection(p, slab=bft.GPrior(), **keywords)


def test_a_prior_on_size_penalises_a_model_by_the_number_like_it():
    design = selection(lambda n: n // 10, model_prior=BetaBinomial(1, 1))
    plan = analyse(design, truth=[1, 1], n=[40, 160], n_sims=2)
    p = plan.summary()["p"].to_numpy()
    assert (plan.regime, p.tolist()) == ("growing", [4, 16])
    assert plan.summary()["penalty"].to_numpy() == pytest.approx(
        np.log((p + 1) * special.comb(p, 2))
    )


@pytest.mark.parametrize(
    ("prior", "penalty"),
    [
        (None, special.betaln(1, 29) - special.betaln(3, 87)),  # 9.37: an expected size of n / 20
        (BetaBinomial(1, 1), np.log(20 * special.comb(60, 2))),  # cut off above 19 terms
    ],
)
def test_the_penalty_is_that_of_the_prior_in_use_when_p_exceeds_n(prior, penalty):
    plan = analyse(selection(60, model_prior=prior), truth=[2, 2], n=[40], n_sims=2)
    assert plan.summary()["penalty"].item() == pytest.approx(penalty)


def test_false_inclusions_grow_with_p_unless_the_model_prior_corrects():
    def false_inclusions(p, prior):
        row = analyse(selection(p, model_prior=prior), n=100, n_sims=200).summary().loc[100]
        return row["false_inclusions"], row["false_inclusions_error"]

    def expected(p, odds):
        # Each of p nearly orthogonal terms enters if its Bayes factor outweighs the prior odds.
        r_squared = (101 - (101 ** (98 / 2) * odds) ** (2 / 99)) / 100
        return p * stats.beta(0.5, 49).sf(r_squared)

    for p in (4, 14):
        for prior, odds in [(Uniform(), 1), (Bernoulli(expected_size=1), 1 / (p - 1))]:
            mean, _ = false_inclusions(p, prior)
            assert abs(mean - expected(p, odds)) < 4 * np.sqrt(expected(p, odds) / 200)
    assert expected(14, 1) > 10 * expected(14, 1 / 13)


@pytest.mark.parametrize(("units", "lowest", "highest"), [(0.5, 0, 0.1), (6, 0.8, 1)])
def test_recovery_depends_on_the_signal_in_units_of_root_log_p_over_n(units, lowest, highest):
    def p(n):
        return round(2 * np.log(n))

    def truth(n):
        return [units * np.sqrt(np.log(p(n)) / n)] * 2

    table = analyse(selection(p), truth=truth, n=[200, 3200], n_sims=60).summary()
    assert table["signal"].to_numpy() == pytest.approx(units)
    assert table["p_recovery"].between(lowest, highest).all()
    # Predictions improve as 1/n on either side of the limit.
    assert table["prediction_error"].iloc[1] < table["prediction_error"].iloc[0] / 8


def test_with_correlated_predictors_averaging_predicts_what_selection_cannot_find():
    plan = analyse(selection(6, correlation=0.99), truth=[0, 0, 0.5], n=100, n_sims=200)
    row = plan.summary().loc[100]
    assert row["p_recovery"] < 0.4
    assert row["prediction_error"] < 0.2 * 0.5**2
    gain = plan.measures["prediction_error_selected"] - plan.measures["prediction_error"]
    assert gain.mean() > 4 * stats.sem(gain.ravel())


@pytest.mark.parametrize(
    ("truth", "slope"), [([0, 1], -0.5), ([0.5, 1], np.log1p(0.25 * 0.64) / 2)]
)
def test_the_rate_of_an_inclusion_bayes_factor(truth, slope):
    rate = analyse(selection(3, correlation=0.6), truth=truth, n=[100, 5000], n_sims=100).rate
    assert rate.theory == pytest.approx(slope)
    assert abs(rate.simulated - slope) < 4 * rate.error + abs(slope) / 50


def test_prediction_error_is_that_of_least_squares_once_the_model_is_certain():
    row = analyse(selection(2, correlation=0.8), truth=[3, 3], n=50, n_sims=300).summary().loc[50]
    expected = 1 / 50 + (1 + 1 / 50) * 2 / (50 - 4)  # from the mean of an inverse Wishart matrix
    error = row["prediction_error_selected_error"]
    assert abs(row["prediction_error_selected"] - expected) < 3 * error
