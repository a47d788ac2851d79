"""Data as users hold it, and refusals."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_bftest as bft
from pymc_bftest.model_priors import BySize
from tests.selection.truth import simulated

X, Y = simulated(40, 4)
X = (10 * X).round()
DATA = X.assign(y=Y, f=list("abcd") * 10, w=np.linspace(1, 3, 40))


@pytest.mark.parametrize(
    "form",
    [
        X.to_numpy(),
        np.asfortranarray(X),
        X.to_numpy().tolist(),
        X.astype("Int64"),
        X.astype(object),
        X.astype("float32"),
        X.to_dict("list"),
        X.set_axis([3, "a b", ("t", 1), "<b>/$"], axis=1),
        X.set_axis([7] * 40),
    ],
)
def test_forms_of_a_table(form):
    found = bft.select(form, Y.tolist())
    np.testing.assert_allclose(found.inclusion, bft.select(X, Y).inclusion)
    np.testing.assert_allclose(found.predict(form)["mean"], found.predict()["mean"])
    assert "<b>" not in found._repr_html_() + found.report()


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_tables_and_formulas_agree(dtype):
    data = DATA.astype({"f": dtype}).rename(columns={"v1": "odd name"}).assign(unused=np.nan)
    table = bft.select(data[["v0", "odd name", "f"]], data["y"], weights=data["w"], include=[2])
    written = bft.select("y ~ v0 + `odd name` + f", data, weights="w", include=["f"])
    dotted = bft.select(
        "y ~ .", data=data[["y", "v0", "odd name", "f", "w"]], weights="w", include="f"
    )
    for found in (written, dotted):
        pd.testing.assert_series_equal(found.inclusion, table.inclusion)
        np.testing.assert_allclose(found.coef, table.coef)
        pd.testing.assert_frame_equal(
            found.predict(data.iloc[3:5])[["mean"]], table.predict(data.iloc[3:5])[["mean"]]
        )


def test_transforms_keep_their_state_for_new_rows():
    found = bft.select("np.exp(y / 9) ~ poly(v0, 2) + center(v1) + C(v2 > 0) + f", DATA)
    np.testing.assert_allclose(
        found.predict(DATA.tail(2).drop(columns="y"))["mean"], found.predict()["mean"][-2:]
    )


def test_numbered_columns_in_a_formula():
    data = X.set_axis(range(2000, 2004), axis=1).assign(y=Y)
    np.testing.assert_allclose(bft.select("y ~ .", data).coef, bft.select(X, Y).coef)
    with pytest.raises(bft.InputError, match="named 1"):
        bft.select("y ~ .", data.rename(columns={2000: 1}))


def test_numbers_as_text_can_be_declared_a_factor():
    data = DATA.assign(c=["1", "2", "5", "9"] * 10)
    expected = bft.select("y ~ v0 + f", data).log_bf
    np.testing.assert_allclose(bft.select("y ~ v0 + C(c)", data).log_bf, expected)
    declared = data[["v0", "c"]].astype({"c": "category"})
    np.testing.assert_allclose(bft.select(declared, Y).log_bf, expected)


def test_rows_numbered_afresh_match_a_subset_by_position():
    rows = DATA[::-1][:30]
    found = bft.select(rows[["v0", "v1"]].reset_index(drop=True), rows["y"])
    np.testing.assert_allclose(found.log_bf, bft.select("y ~ v0 + v1", rows).log_bf)


def test_a_binary_outcome_in_any_type():
    outcomes = [Y > 0, np.where(Y > 0, "yes", "no"), pd.Series(Y > 0, dtype="boolean")]
    first, *rest = (bft.select(X, y, family="logistic", random_seed=1).coef for y in outcomes)
    rest.append(bft.select("z ~ .", X.assign(z=outcomes[1]), family="binomial", random_seed=1).coef)
    for coef in rest:
        np.testing.assert_allclose(coef, first)


def test_the_data_are_neither_changed_nor_shared():
    x, y, w = X.to_numpy().copy(), Y.copy(), DATA["w"].to_numpy().copy()
    found = bft.select(x, y, weights=w)
    assert (x == X).all(axis=None) and (w == DATA["w"]).all()
    x[:], y[:] = 0, 0
    np.testing.assert_allclose(found.rerun().inclusion, found.inclusion)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bft.select(X.assign(c=0.1), Y), "'c' is constant"),
        (lambda: bft.select(X.assign(c="a"), Y), "'c' is constant"),
        (lambda: bft.select(X.assign(v2=X["v2"].where(Y > 0)), Y), "'v2' has missing"),
        (
            lambda: bft.select(X.assign(v2=X["v2"].astype("Int64").where(Y > 0)), Y),
            "'v2' has missing",
        ),
        (lambda: bft.select("y ~ v0 + f", DATA.assign(f=DATA["f"].where(Y > 0))), "missing in 'f'"),
        (lambda: bft.select("y ~ np.log(v0)", DATA), r"log\(v0\)"),
        (lambda: bft.select("y ~ v0 + nope", DATA), "nope"),
        (lambda: bft.select("y ~ v0 + (1 | f)", DATA), "formula"),
        (lambda: bft.select("y ~ 0 + v0", DATA), "intercept"),
        (lambda: bft.select("y ~ 1", DATA), "no candidate"),
        (lambda: bft.select("v0 + v1", DATA), "'y ~ a"),
        (lambda: bft.select(X.assign(id=[f"r{i}" for i in range(40)]), Y), "'id' is text"),
        (lambda: bft.select(X.assign(t=pd.date_range("2020", periods=40)), Y), "'t' has the type"),
        (lambda: bft.select(X.set_axis(list("aabc"), axis=1), Y), "named 'a'"),
        (lambda: bft.select(X.assign(c=["1", "2", "5", "9"] * 10), Y), "'c' holds numbers as text"),
        (lambda: bft.select("y ~ c", DATA.assign(c=[1, 2, 5, "?"] * 10)), r"and also '\?'"),
        (lambda: bft.select("y ~ .", DATA.assign(Intercept=Y**2)), "'Intercept'"),
        (lambda: bft.select(X, DATA[["y"]][::-1]), "different orders"),
        (lambda: bft.select(X["v0"], DATA["y"][::-1]), "different orders"),
        (lambda: bft.select(X.drop(3), DATA["y"].drop(9)), "different orders"),
        (lambda: bft.select(X, Y[1:]), "each of 40 rows"),
        (lambda: bft.select(X, DATA["y"][::-1]), "different orders"),
        (lambda: bft.select(DATA, DATA["y"]), "also a column"),
        (lambda: bft.select(X, X["v0"] * 2 + X["v1"]), "perfectly"),
        (lambda: bft.select(X, np.ones(40)), "constant"),
        (lambda: bft.select(X[:0], Y[:0]), "at least 3"),
        (lambda: bft.select(X), r"select\(X, y\)"),
        (lambda: bft.select(X, Y, family="logistic"), "0 or 1"),
        (lambda: bft.select(X, Y, family="poisson"), "counts"),
        (lambda: bft.select(X, Y, family="gamma"), "family must be"),
        (lambda: bft.select(X, Y > 0, family="logistic", slab=bft.HyperG()), "Gaussian outcome"),
        (lambda: bft.select(X, Y, weights=Y), "positive"),
        (lambda: bft.select(X, Y, include=["nope"]), "'nope'"),
        (lambda: bft.select(X, Y, include=list(X)), "no candidate"),
        (lambda: bft.select(X.assign(c=X["v0"]), Y, include=["c", "v0"]), "collinear"),
        (lambda: bft.select(X, Y, slab="jzs"), r"bft.JZS\(\)"),
        (lambda: bft.select(X, Y, slab=pm.Cauchy.dist(0, 1)), "SpikeAndSlab"),
        (lambda: bft.select(X, Y, slab=pm.Normal.dist(1, 1)), "not Normal"),
        (lambda: bft.select(X, Y, model_prior=0.5), "model_priors"),
        (lambda: bft.select(*simulated(50, 40), method="enumerate"), "too many"),
        (lambda: bft.select(X, Y, model_prior=BySize([1, 0, 1]), method="sample"), "no gap"),
        (lambda: bft.HyperG(2), "above 2"),
        (lambda: bft.select("y ~ f", DATA).predict(DATA.assign(f="z")), "level 'z'"),
        (lambda: bft.select(X, Y).predict(X[["v0"]]), "lack the column 'v1'"),
        (lambda: bft.select(X, Y, offset=Y / 2).predict(X), "offset="),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bft.BFTestError, match=message):
        call()
