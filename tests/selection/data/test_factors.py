"""Text columns as people type them."""

import io

import numpy as np
import pandas as pd
import pytest

import pymc_bftest as bft
from tests.selection.truth import simulated

X, Y = simulated(40, 4)
CALLS = [
    lambda c: bft.select(X.assign(c=c), Y),
    lambda c: bft.select("y ~ v0 * c", X.assign(c=c, y=Y)),
]
ALSO_INSIDE_FUNCTIONS = [
    lambda c: bft.select("y ~ C(c)", X.assign(c=c, y=Y)),
    lambda c: bft.select("y ~ I(c == 'other')", X.assign(c=c, y=Y)),
]


@pytest.mark.parametrize("call", CALLS + ALSO_INSIDE_FUNCTIONS)
@pytest.mark.parametrize(
    "slip",
    ["Café au lait", "café au lait ", "café  au\u00a0lait", "cafe\u0301 au lait", "cafe au lait",
     "\ufeffcafé au lait", "ｃafé au lait", "café au lait.", "café-au-lait", '"café au lait"'],
)  # fmt: skip
def test_levels_that_may_be_slips_are_refused_unless_declared(call, slip):
    typed = [slip, slip, *["café au lait", "other"] * 19]
    with pytest.raises(bft.InputError, match=r"'c' has values that differ only by.*caf"):
        call(typed)
    assert len(call(pd.Categorical(typed)).coef) >= 1


def test_a_slip_in_a_binary_outcome():
    with pytest.raises(bft.InputError, match="'Yes' and 'yes'"):
        bft.select(X, ["yes", "Yes"] * 20, family="logistic")


@pytest.mark.parametrize("call", CALLS)
def test_a_blank_is_no_level(call):
    with pytest.raises(bft.InputError, match="blank values ' '"):
        call(["a", "b", "a", " "] * 10)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize(
    "form",
    ["{},5", "{}%", "{} %", "${}.5", "{},5 €", "R$ {}", "{} 000", "{}'000", "{},000.5", "−{}",
     "({})", "<{}", " {} ", "{}E-3", "EUR {}"],
)  # fmt: skip
def test_numbers_typed_as_text(call, form, count):
    with pytest.raises(bft.InputError, match="'c' holds numbers as text") as refusal:
        call([form.format(1 + row % count) for row in range(40)])
    assert repr(form.format(1)) in str(refusal.value)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "levels",
    [["A", "A-"], ["A", "A*"], ["18-25", "26-40"], ["1st", "2nd"], ["T1", "T2"], ["0", "some"]],
)
def test_ordinary_labels_are_taken_and_listed(call, levels):
    found = call(levels * 20)
    assert found.levels == {"c": levels}
    for text in (repr(found), found.report().replace("\\", "")):
        assert f"Levels of c: {levels[0]!r}, {levels[1]!r}." in text


@pytest.mark.parametrize(
    ("saved", "message"),
    [(X.to_csv(), "row numbers"), (X.to_csv(index=False).replace("\n", ",\n"), "Every value")],
    ids=["with its index", "with a trailing separator"],
)
def test_a_column_that_only_the_file_added(saved, message):
    table = pd.read_csv(io.StringIO(saved))
    for call in ((table, Y), ("y ~ .", table.assign(y=Y))):
        with pytest.raises(bft.InputError, match=message):
            bft.select(*call)


def test_a_report_lists_every_level():
    X, y = simulated(200, 4)
    found = bft.select("y ~ v0 + C(n)", X.assign(y=y, n=np.arange(200) % 20))
    assert found.levels == {"C(n)": list(range(20))}
    assert "and 8 more" in repr(found) and "18.0, 19.0." in found.report()
