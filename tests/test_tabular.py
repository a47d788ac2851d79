"""Tables of every library keep their names and labels."""

from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
import xarray as xr

import pymc_bftest as bft

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=40), "b": rng.normal(50, 10, 40)})
Y = (X["a"] + rng.normal(size=40)).rename("y")
DATA = X.assign(g=list("pq") * 20, y=Y)

MIXED = {
    "polars": lambda t: pl.DataFrame(t.to_dict("list")),
    "lazy": lambda t: pl.LazyFrame(t.to_dict("list")),
    "arrow": lambda t: pa.table(t.to_dict("list")),
    "batch": lambda t: pa.record_batch(t.to_dict("list")),
    "dataset": lambda t: t.to_xarray(),
    "dict": lambda t: t.to_dict("list"),
    "dict of columns": lambda t: {name: pl.Series(t[name].tolist()) for name in t},
    "dicts": lambda t: t.to_dict("records"),
    "tuples": lambda t: list(t.itertuples(index=False)),
    "records": lambda t: t.to_records(index=False),
}
NUMERIC = MIXED | {"data array": xr.DataArray}


@pytest.mark.parametrize("form", MIXED.values(), ids=MIXED)
def test_a_selection_with_a_factor(form):
    expected = bft.select("y ~ a + b + g", DATA)
    new = form(DATA[["g", "y", "b", "a"]][3:6])
    for found in (bft.select("y ~ .", form(DATA)), bft.select(form(DATA.drop(columns="y")), Y)):
        pd.testing.assert_series_equal(found.log_bf, expected.log_bf)
        np.testing.assert_allclose(found.predict(new)["mean"], expected.predict()["mean"][3:6])


@pytest.mark.parametrize("form", NUMERIC.values(), ids=NUMERIC)
def test_prediction_goes_by_name(form):
    found = bft.select(form(X), form(Y.to_frame()))
    mean = found.predict(form(pd.DataFrame({"b": [50.0], "a": [1.0]})))["mean"].item()
    assert mean == pytest.approx(found.intercept + found.coef["a"] + 50 * found.coef["b"])
    with pytest.raises(bft.InputError, match=r"lack the column 'a'\. The columns are 'A', 'b'"):
        found.predict(form(X.rename(columns={"a": "A"})))


ROW = pd.DataFrame({"b": [50.0], "a": [1.0]})


@pytest.mark.parametrize(
    "row",
    [
        ROW.iloc[0],
        {"b": 50, "a": 1},
        namedtuple("Row", "b a")(50, 1),
        ROW.to_records(index=False)[0],
        xr.DataArray(ROW)[0],
        ROW.to_xarray().isel(index=0),
    ],
)
def test_one_row(row):
    for found in (bft.select(X, Y), bft.select("y ~ a + b", DATA)):
        np.testing.assert_allclose(found.predict(row)["mean"], found.predict(ROW)["mean"])


def test_what_has_no_names_goes_by_position():
    found = bft.select(X, Y)
    for row in ([1, 50], [[1, 50]], pd.Series([1, 50]), xr.DataArray([[1, 50]])):
        np.testing.assert_allclose(found.predict(row)["mean"], found.predict(ROW)["mean"])


def test_one_unnamed_predictor_takes_any_column():
    found = bft.select(X["a"].to_numpy(), Y)
    np.testing.assert_allclose(found.predict(X["a"])["mean"], found.predict()["mean"])


def test_no_new_rows():
    for found in (bft.select(X, Y), bft.select("y ~ np.log(b) * g", DATA)):
        assert found.predict(DATA[:0]).shape == (0, 4)


def test_prior_weights_go_by_name():
    def coin(a):
        with pm.Model() as model:
            pm.Binomial("heads", n=20, p=pm.Beta("p", a, a), observed=7)
        return model

    fits = {"flat": bft.evidence(coin(1)), "fair": bft.evidence(coin(9))}
    expected = bft.compare(fits, prior={"flat": 1, "fair": 9}).summary()
    for prior in (pd.Series({"fair": 9, "flat": 1}).to_xarray(), pl.Series([1, 9])):
        pd.testing.assert_frame_equal(bft.compare(fits, prior=prior).summary(), expected)


def test_inclusion_probabilities_in_another_order_than_their_dims_are_refused():
    shares = pd.Series({"b": 0.1, "a": 0.9}).to_xarray()
    with (
        pm.Model(coords={"term": ["a", "b"]}),
        pytest.raises(bft.InputError, match="another order"),
    ):
        bft.SpikeAndSlab("beta", pm.Normal.dist(), shares, dims="term")


@pytest.mark.parametrize("form", NUMERIC.values(), ids=NUMERIC)
def test_default_tests_keep_the_names_of_columns(form):
    found = bft.ttest(form(X[:20]), form(X[20:]))
    pd.testing.assert_frame_equal(found.summary(), bft.ttest(X[:20], X[20:]).summary())
    assert bft.proportion_test(form(X > 1)).labels == ("a", "b")
    for test in (bft.ttest, bft.correlation_test):
        with pytest.raises(bft.InputError, match="different orders"):
            test(form(X), form(X[["b", "a"]] ** 2))


@pytest.mark.parametrize("form", NUMERIC.values(), ids=NUMERIC)
def test_a_running_test(form):
    found = bft.running_bayes_factor(bft.ttest, form(Y.to_frame()), n=[10, 40])
    np.testing.assert_allclose(found.log_bf, [bft.ttest(Y[:10]).log_bf, bft.ttest(Y).log_bf])


SORTED = Y.to_xarray().sortby(Y.to_xarray())


@pytest.mark.parametrize(
    "call",
    [
        lambda: bft.correlation_test(X["a"].to_xarray(), SORTED),
        lambda: bft.ttest(X["a"], SORTED, paired=True),
        lambda: bft.ztest(SORTED, X["b"].to_xarray()),
        lambda: bft.ztest({"p": 1, "q": 2}, {"q": 1, "p": 3}),
        lambda: bft.select(X.to_xarray(), SORTED),
        lambda: bft.select("y ~ a", DATA, offset=SORTED),
        lambda: bft.select(X, Y, offset=Y / 9).predict(X, offset=SORTED),
    ],
)
def test_rows_in_different_orders_are_refused(call):
    with pytest.raises(bft.InputError, match="different orders"):
        call()


def test_rows_without_labels_contradict_none():
    rows = DATA[::-1]
    found = bft.select(MIXED["polars"](rows[["a", "b"]]), rows["y"])
    np.testing.assert_allclose(found.log_bf, bft.select(X, Y).log_bf)
    assert found.predict(rows.to_xarray()).index.equals(rows.index)


@pytest.mark.parametrize("shape", [(6, 6), (6, 6, 6)])
def test_data_arrays_go_by_the_names_of_their_dimensions(shape):
    x, y = (xr.DataArray(values) for values in np.random.default_rng(1).normal(size=(2, *shape)))
    expected = bft.correlation_test(x.to_numpy(), y.to_numpy()).log_bf
    np.testing.assert_allclose(bft.correlation_test(x, y.T).log_bf, expected)
    expected = bft.ztest(x.to_numpy(), np.exp(y.to_numpy()[:, :1])).log_bf
    np.testing.assert_allclose(bft.ztest(x, np.exp(y[:, 0])).log_bf, expected)


def test_the_categories_of_other_libraries_are_taken_as_they_are():
    typed = ["2", "1"] * 20
    enum = pl.DataFrame({"c": pl.Series(typed, dtype=pl.Enum(["2", "1"]))})
    assert bft.select(enum, Y).levels == {"c": ["2", "1"]}
    coded = pa.table({"c": pa.array(typed).dictionary_encode()})
    assert bft.select(coded, Y).levels == {"c": ["1", "2"]}


@pytest.mark.parametrize(
    "values", [[1, None, 3, 4], [True, None, False, True], ["a", None, "b", "a"]]
)
@pytest.mark.parametrize("form", [pl.DataFrame, pa.table])
def test_a_null_is_a_missing_value(form, values):
    with pytest.raises(bft.InputError, match="missing"):
        bft.select(form({"c": values * 10}), Y)
