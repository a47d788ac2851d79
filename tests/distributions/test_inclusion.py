import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, special, stats

import pymc_bftest as bft
from tests.distributions.truth import sample

MEANS, SE = np.array([0.0, 0.4, 3.0]), 0.2
TERMS = ["none", "<small>", "large"]
LOG_BF = stats.norm.logpdf(MEANS, 0, np.hypot(1, SE)) - stats.norm.logpdf(MEANS, 0, SE)


@pytest.fixture(scope="module")
def fit():
    with pm.Model(coords={"term": TERMS}) as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), 0.3, dims="term")
        pm.Normal("y", b, SE, observed=MEANS)
    return model, sample(model, compile_kwargs={"mode": "FAST_COMPILE"})


def with_draws(indicators, prob=lambda: 0.5, **options):
    """A model, and a posterior in which its indicators take the given (chain, draw, ...) values."""
    with pm.Model() as model:
        bft.SpikeAndSlab("b", pm.Normal.dist(), prob(), shape=indicators.shape[2:], **options)
    dims = ("chain", "draw", "element")[: indicators.ndim]
    return model, xr.DataTree.from_dict({"posterior": xr.Dataset({"b": (dims, 1.0 * indicators)})})


def test_probabilities_bayes_factors_and_slabs_meet_the_closed_form(fit):
    result = bft.inclusion(fit[1], model=fit[0])
    exact = special.expit(LOG_BF + special.logit(0.3))
    assert result.inclusion.index.tolist() == [f"b[{term}]" for term in TERMS]
    assert (result.prior_inclusion == 0.3).all()
    assert (abs(result.inclusion - exact) < 4 * result.error).all()
    assert (abs(result.log_bf - LOG_BF) < 4 * result.log_bf_error)[:2].all()
    variance = 1 / (SE**-2 + 1)
    error = np.sqrt(variance / result.slab["draws"])
    assert (abs(result.slab["mean"] - variance * MEANS / SE**2) < 4 * error).all()
    assert (abs(result.slab["sd"] - np.sqrt(variance)) < 4 * error / np.sqrt(2)).all()
    best = result.top_models().iloc[0]
    assert best["terms"] == ("b[large]",) and result.median_model == ["b[large]"]
    assert abs(best["probability"] - (1 - exact[0]) * (1 - exact[1])) < 4 * best["error"]


def test_an_indicator_that_never_moved_gives_a_bound(fit):
    result = bft.inclusion(fit[1], model=fit[0])
    assert result.bound.tolist() == ["", "", "lower"]
    assert 6 < result.log_bf["b[large]"] < LOG_BF[2]
    assert "> " in repr(result)


def test_the_result_survives_a_file_and_keeps_names_as_text(fit, tmp_path):
    with fit[0]:
        result = bft.inclusion(fit[1])
    result.to_netcdf(tmp_path / "result.nc")
    restored = bft.from_netcdf(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(restored.summary(), result.summary())
    pd.testing.assert_frame_equal(restored.top_models(), result.top_models())
    assert restored.report() == result.report()
    assert "Normal(0, 1), inclusion_prob=0.3" in result.report()
    assert "<small>" not in result._repr_html_()


def test_draws_as_users_hold_them_give_the_same_result(fit, tmp_path):
    model, idata = fit
    idata.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    posterior = idata.posterior.to_dataset()
    expected = bft.inclusion(idata, model=model).summary()
    for draws in (
        xr.load_datatree(tmp_path / "draws.nc"),
        posterior[["b"]],
        posterior[["b_included", "b_slab"]],
        posterior.sel(term=TERMS[::-1]),
    ):
        pd.testing.assert_frame_equal(bft.inclusion(draws, model=model).summary(), expected)


def test_the_error_is_the_real_spread_of_correlated_draws():
    rng = np.random.default_rng(0)
    flips = rng.random((4, 1000, 200)) < 0.1
    flips[:, 0] = rng.random((4, 200)) < 0.5
    model, idata = with_draws(flips.cumsum(axis=1) % 2)
    result = bft.inclusion(idata, model=model)
    assert 0.8 < ((result.inclusion - 0.5) / result.error).std() < 1.2


@pytest.mark.parametrize(
    ("prob", "expected"),
    [
        (lambda: pm.Beta("w", 1, 19), 0.05),
        (lambda: 1 - pm.Beta("w", 1, 19), 0.95),
        (lambda: bft.model_priors.BetaBinomial(1, 3), 0.25),
        (
            lambda: pm.math.invlogit(pm.Normal("w", -2)),
            integrate.quad(lambda x: special.expit(x) * stats.norm.pdf(x, -2), -12, 8)[0],
        ),
        (lambda: pm.math.invlogit(pm.Flat("w")), np.nan),
    ],
)
def test_the_prior_probability_averages_over_hyperpriors(prob, expected):
    model, idata = with_draws(np.random.default_rng(0).random((2, 500, 2)) < 0.5, prob)
    np.testing.assert_allclose(
        bft.inclusion(idata, model=model).prior_inclusion, expected, atol=1e-4
    )


def test_groups_are_named_in_the_models():
    indicators = np.random.default_rng(0).random((2, 500, 2)) < [0.9, 0.1]
    model, idata = with_draws(indicators[..., [0, 1, 0]], groups=["site", "age", "site"])
    result = bft.inclusion(idata, model=model)
    assert result.inclusion.tolist() == indicators.mean(axis=(0, 1))[[0, 1, 0]].tolist()
    assert result.top_models()["terms"][0] == ("b[site]",)


def test_chains_that_disagree_are_refused_or_marked():
    model, idata = with_draws(np.repeat([[0], [1]], 500, axis=1))
    with pytest.raises(bft.DiagnosticError, match="'b'"):
        bft.inclusion(idata, model=model)
    with pytest.warns(bft.UnreliableResultWarning):
        assert not bft.inclusion(idata, model=model, on_failure="warn").summary()["reliable"].any()


def test_refusals(fit):
    model, idata = fit
    for draws, options, message in [
        (idata, {}, "model="),
        (idata, {"model": pm.Model()}, "no bft.SpikeAndSlab"),
        (idata, {"model": model, "var_names": ["c"]}, "one of 'b'"),
        (idata.isel(draw=slice(10)), {"model": model}, "too few"),
        (idata.posterior.to_dataset()[["b_included"]], {"model": model}, "lack"),
        (idata, {"model": with_draws(np.ones((1, 1, 2)))[0]}, "shape"),
        (idata, {"model": with_draws(np.ones((1, 1, 3)), null=1)[0]}, "null"),
    ]:
        with pytest.raises(bft.BFTestError, match=message):
            bft.inclusion(draws, **options)
