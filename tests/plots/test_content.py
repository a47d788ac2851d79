"""Each plot draws the right numbers in the right places."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_bftest as bft
from tests.plots.helpers import ODD, by_row, heading, marks, moments

NONE = {"backend": "none"}


def test_models_lie_at_their_log_bayes_factors(comparison):
    def log_evidence(centre, variance):
        return stats.multivariate_normal([centre] * 3, np.eye(3) + variance).logpdf([0.3, 1, 2])

    truth = {ODD: log_evidence(1, 1), "point": log_evidence(0, 0), "far": log_evidence(60, 1)}
    collection = bft.plot_compare(comparison, **NONE)
    drawn = by_row(collection, "log_bf", "estimate")
    assert drawn == pytest.approx({name: value - truth[ODD] for name, value in truth.items()})
    assert marks(collection, "log_bf", "xlim")[-1]["lims"][0] < drawn["far"] < -1000


def test_a_bayes_factor_too_large_for_a_float():
    result = bft.ztest(64, 1)
    assert "e+444" in heading(bft.plot_compare(result, **NONE))
    posterior = bft.plot_null(result, **NONE).get_viz("posterior", "null_0")
    assert moments(posterior) == pytest.approx((1, 32, 0.5**0.5), rel=0.01)


@pytest.mark.parametrize(
    "test",
    [
        lambda: bft.ttest_from_stats(-2.5, 12, 20),
        lambda: bft.ttest_from_stats(2.5, 30, interval=(0, None)),
        lambda: bft.ztest(1.3, 0.2, slab=pm.Laplace.dist(1, 2), null=1),
        lambda: bft.proportion_test(15, 20, null=0.4, alternative="greater"),
        lambda: bft.correlation_test_from_stats(0.4, 30),
    ],
)
def test_the_heights_at_the_null_are_in_the_ratio_of_the_bayes_factor(test):
    result = test()
    collection = bft.plot_null(result, **NONE)
    prior, posterior = collection.get_viz("heights", "null_0")["y"]
    assert prior / posterior == pytest.approx(result.bf, rel=1e-4)
    assert moments(collection.get_viz("posterior", "null_0"))[0] == pytest.approx(1, abs=0.002)


def test_a_proportion_is_drawn_on_its_own_scale():
    result = bft.proportion_test(15, 20, slab=pm.Beta.dist(2, 3))
    area = bft.plot_null(result, **NONE).get_viz("posterior", "null_0")
    assert area["y_top"] == pytest.approx(stats.beta(17, 8).pdf(area["x"]), rel=1e-5)


def test_a_contrast_in_a_model(two_means):
    model, idata = two_means
    result = bft.point_null(None, lambda p: p["mu"][..., 0] - p["mu"][..., 1], model=model)
    with pytest.raises(bft.InputError, match="without posterior draws"):
        bft.plot_null(result, **NONE)
    collection = bft.plot_null(result, idata, **NONE)
    sign = -1 if marks(collection, "null_0", "xlabel")[0]["string"].startswith("mu[b]") else 1
    posterior = moments(collection.get_viz("posterior", "null_0"))
    assert posterior == pytest.approx((1, 1.5 * sign, 1), abs=4 / 8000**0.5)
    prior = collection.get_viz("prior", "null_0")
    centres = prior["x"].reshape(-1, 2).mean(axis=1)
    assert prior["y"][::2] == pytest.approx(stats.norm(0, 2**0.5).pdf(centres), abs=0.015)


def test_the_atom_is_a_probability_and_stays_out_of_the_slab(atoms):
    collection = bft.plot_atom(*atoms, terms=["b[b, c]", "b[rare]"], **NONE)
    at_null = collection.get_viz("atom", "mass_0")["y_top"].max()
    assert at_null == pytest.approx(0.4, abs=4 * (0.24 / 4000) ** 0.5)
    slab = moments(collection.get_viz("posterior", "density_0"))
    assert slab == pytest.approx((1, 0.4, 0.2), abs=4 * 0.2 / 2400**0.5)
    assert "Too few draws" in marks(collection, "density_1", "text")[0]["string"]


def test_an_atom_needs_its_own_draws(atoms):
    result, idata = atoms
    with pytest.raises(bft.InputError, match="holds no draws"):
        bft.plot_atom(result, **NONE)
    with pytest.raises(bft.DrawsError, match="not the draws"):
        bft.plot_atom(result, idata.isel(chain=[0]), **NONE)


def test_a_factors_columns_share_its_atom():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=90), "g": list("abc") * 30})
    data["y"] = 3 * (data["g"] == "c") + rng.normal(size=90)
    selection = bft.select("y ~ x + g", data, random_seed=1)
    collection = bft.plot_atom(selection, **NONE)
    heights = [collection.get_viz("slab", f"mass_{i}")["y_top"].max() for i in range(3)]
    assert heights == selection.inclusion[["g", "g", "x"]].tolist()
    assert moments(collection.get_viz("posterior", "density_1"))[1] == pytest.approx(3, abs=0.8)


def test_inclusion_is_by_name_and_says_what_it_leaves_out(selection):
    drawn = by_row(bft.plot_inclusion(selection, **NONE), "inclusion", "posterior")
    assert drawn == selection.inclusion.to_dict()
    collection = bft.plot_inclusion(selection, max_terms=2, **NONE)
    assert list(by_row(collection, "inclusion", "posterior")) == [ODD, "weak"]
    assert "2 of 4" in heading(collection)
    assert collection.get_viz("posterior", "all_terms")["y"][1::3].tolist() == [
        *selection.inclusion
    ]


def test_the_grid_shows_each_models_terms(selection, atoms):
    def patterns(result):
        collection = bft.plot_model_space(result, max_models=2, **NONE)
        [ticks], dots = (
            marks(collection, "terms", "yticks"),
            collection.get_viz("included", "terms"),
        )
        names = dict(zip(ticks["ticks"], ticks["labels"], strict=True))
        return [{names[y] for y in dots["y"][dots["x"] == rank]} for rank in range(2)]

    assert patterns(selection) == [set(terms) for terms in selection.top_models(2)["terms"]]
    assert patterns(atoms[0]) == [{f"b[{ODD}]", "b[b, c]"}, {f"b[{ODD}]"}]


def test_sensitivity_on_a_log_axis():
    scales = np.array([0.1, 1, 10])
    result = bft.ztest(2, 1)
    result = result.with_sensitivity(bft.sensitivity(result, scales))
    collection = bft.plot_sensitivity(result, **NONE)
    curve, [ticks] = collection.get_viz("curve", "log_bf"), marks(collection, "log_bf", "xticks")
    truth = stats.norm(0, np.hypot(1, scales)).logpdf(2) - stats.norm.logpdf(2)
    assert curve["y"] == pytest.approx(truth)
    assert np.interp(curve["x"], ticks["ticks"], np.array(ticks["labels"], float)) == pytest.approx(
        scales
    )


def test_the_theory_falls_by_half_of_log_n(calls):
    collection = bft.plot_design(calls["design"][1], **NONE)
    line = collection.get_viz("theory", "log_bf")
    assert np.diff(line["y"]) / np.diff(line["x"] * np.log(10)) == pytest.approx(-0.5)


def test_paths_end_where_their_studies_stop(sequential):
    collection = bft.plot_sequential(sequential, max_paths=30, **NONE)
    lines = marks(collection, "log_bf", "line")
    paths = np.vstack([line["y"].reshape(-1, len(sequential.n) + 1) for line in lines])
    assert len(paths) == 30
    for path in paths:
        path = path[~np.isnan(path)]
        inside = (-np.log(4) < path) & (path < np.log(10))
        assert inside[:-1].all() and (not inside[-1] or len(path) == len(sequential.n))
    assert collection.get_viz("sizes", "size")["y_top"][::2].sum() == pytest.approx(1)


def test_a_calibration_shows_a_bayes_factor_that_is_too_large():
    check = bft.calibrate(
        test=lambda x: 5 * stats.norm(0, 2**0.5).pdf(x) / stats.norm.pdf(x),
        simulate=(lambda rng, n: rng.normal(0, 2**0.5), lambda rng, n: rng.normal()),
        n=1,
        random_seed=1,
        progressbar=False,
    )
    collection = bft.plot_calibration(check, **NONE)
    points = collection.get_viz("observed", "calibration")
    assert (points["y"] < points["x"]).all() and "miscalibrated" in heading(collection)


def test_plots_with_nothing_to_draw_say_so(calls, comparison):
    with pytest.raises(bft.InputError, match='method="bridge"'):
        bft.plot_bridge(comparison, **NONE)
    with pytest.raises(bft.InputError, match="sequential=True"):
        bft.plot_sequential(calls["design"][1], **NONE)
    with pytest.raises(bft.InputError, match="for one test"):
        bft.plot_null(calls["compare tests"][1], **NONE)
    with pytest.raises(bft.InputError, match="not one value"):
        bft.plot_atom(bft.ztest(1, 1, null_interval=(-0.1, 0.1)), **NONE)


def test_degenerate_results_still_draw():
    rng = np.random.default_rng(1)
    noise = bft.select(rng.normal(size=(200, 2)), rng.normal(size=200))
    collection = bft.plot_model_space(noise, max_models=1, **NONE)
    assert marks(collection, "terms", "yticks")[0]["labels"] == ["(no terms)"]
    assert (
        len(marks(bft.plot_atom(noise, terms=noise.coef.index[0], **NONE), "mass_0", "text")) == 2
    )
    plan = bft.design_analysis(bft.design.TTest(), n=20, n_sims=50, threshold=(0, 10))
    rule = bft.plot_design(plan, **NONE).get_viz("thresholds", "log_bf")
    assert rule["y"] == pytest.approx(np.log(10))
