"""Series and DataFrames in the default tests."""

import numpy as np
import pandas as pd
import pytest

import pymc_bftest as bft

DATA = pd.DataFrame(np.random.default_rng(1).normal(0.3, size=(20, 3)), columns=["a", "b/c", 7])
MEANS, COUNTS = DATA.mean(), (DATA > 0).sum()
ERRORS, SIZES = DATA.sem(), 2 * COUNTS + 5


@pytest.mark.parametrize(
    "call",
    [
        lambda: bft.ztest(MEANS, ERRORS[::-1]),
        lambda: bft.ttest_from_stats(MEANS, SIZES[::-1]),
        lambda: bft.correlation_test_from_stats(MEANS / 2, SIZES[::-1]),
        lambda: bft.proportion_test(COUNTS, SIZES[::-1]),
        lambda: bft.ttest(DATA[:10], DATA.iloc[10:, ::-1]),
        lambda: bft.ttest(DATA, null=MEANS[::-1]),
        lambda: bft.ttest(DATA.T, DATA[::-1].T, paired=True, axis=1),
        lambda: bft.ttest(DATA["a"].drop(2), DATA[7].drop(9), paired=True),
        lambda: bft.correlation_test(DATA["a"].drop(2), DATA[7].drop(9)),
    ],
)
def test_labels_that_contradict_the_positions_are_refused(call):
    with pytest.raises(bft.InputError, match="different orders"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: bft.ttest(DATA),
        lambda: bft.ttest(DATA[:10].T, DATA[10:].T, axis=1),
        lambda: bft.ttest_from_stats(MEANS, 20),
        lambda: bft.ztest(MEANS, ERRORS),
        lambda: bft.correlation_test(DATA, DATA.sum(axis=1)),
        lambda: bft.proportion_test(DATA > 0),
        lambda: bft.proportion_test(COUNTS, SIZES),
    ],
)
def test_a_row_of_tests_keeps_its_names(call):
    restored = bft.from_datatree(call().to_datatree())
    assert restored.summary().index.tolist() == ["a", "b/c", 7]


def test_halves_of_a_long_table_pair_by_position():
    first, second = DATA["a"][:10], DATA["a"][10:]
    plain = bft.ttest(first.to_numpy(), second.to_numpy(), paired=True)
    assert bft.ttest(first, second, paired=True).log_bf == plain.log_bf


def test_a_table_of_one_column_is_that_column():
    np.testing.assert_array_equal(
        bft.ztest(MEANS.to_frame(), ERRORS).log_bf, bft.ztest(MEANS, ERRORS).log_bf
    )
    curve = bft.sensitivity(bft.ttest(DATA[["a"]]))
    assert curve.reference_log_bf == bft.ttest(DATA["a"]).log_bf


@pytest.mark.parametrize("spoiled", ["text", np.nan])
def test_an_unusable_column_is_named(spoiled):
    with pytest.raises(bft.InputError, match="Column 'z' of x"):
        bft.ttest(DATA.assign(z=spoiled))


def test_an_axis_must_be_a_number():
    with pytest.raises(bft.InputError, match="axis cannot be 'index'"):
        bft.ttest(DATA, axis="index")


def test_a_null_other_than_zero_is_printed():
    assert "t test against 45" in repr(bft.ttest(DATA["a"], null=45))


def test_a_running_test_takes_a_tuple_of_numbers():
    path = bft.running_bayes_factor(bft.ttest, tuple(DATA["a"]), n=[10, 20])
    assert path.log_bf[0] == bft.ttest(DATA["a"][:10]).log_bf


@pytest.mark.parametrize(
    "call",
    [
        lambda table: bft.ttest(table["y"]),
        lambda table: bft.ttest(table[["x", "y"]], axis=0),
        lambda table: bft.correlation_test(table["x"], table["y"]),
        lambda table: bft.select("np.log(y) ~ x", table),
        lambda table: bft.select(table[["x"]], table["y"]),
    ],
)
def test_a_row_of_totals_is_refused(call):
    table = pd.DataFrame(
        np.random.default_rng(0).uniform(1, 9, (12, 2)).round(1), columns=["x", "y"]
    )
    totals = table.sum().to_frame().T
    for parts in ([table, totals], [totals, table]):
        with pytest.raises(bft.InputError, match="sum of all the others"):
            call(pd.concat(parts, ignore_index=True))
    call(pd.concat([table[:5], totals, table[5:]], ignore_index=True))


def test_small_counts_that_add_up_are_not_taken_for_totals():
    counts = [0, 1, 0, 0, 2, 0, 0, 3]
    assert bft.ttest(pd.Series(counts)).log_bf == bft.ttest(counts).log_bf
