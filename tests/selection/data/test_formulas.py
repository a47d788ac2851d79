"""Formulas, against the same columns computed by hand."""

import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_bftest as bft
from tests.selection.truth import brute_force, fixed_g, flat_sizes

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"a": rng.normal(size=60), "b": rng.normal(50, 10, 60)})
DATA = DATA.assign(g=rng.choice(["p", "q"], 60), h=rng.choice(["u", "v", "w"], 60))
DATA = DATA.assign(low=DATA["a"] < 0, old=DATA["b"] > 50, y=DATA["a"] + rng.normal(size=60))
a, b, g, h, low, old, y = (DATA[name] for name in DATA)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(~low)", ~low),
        ("I(low & old)", low & old),
        ("I(not low or old)", ~low | old),
        ("I((a > 0) + (b > 50))", 1 * (a > 0) + (b > 50)),
        ("I(-1 < a < 1)", a.abs() < 1),
        ("I((h == 'u') | (a > 1))", (h == "u") | (a > 1)),
        ("I(h in ['u', 'w'])", h != "v"),
        ("h.isin(['u', 'w'])", h != "v"),
        ("h.map({'u': 1, 'v': 2, 'w': 5})", h.map({"u": 1, "v": 2, "w": 5})),
        ("h.str.startswith('u')", h == "u"),
        ("a.abs()", a.abs()),
        ("`a`.abs()", a.abs()),
        ("np.abs(`a`)", a.abs()),
        ("np.log(b).clip(3.8, 4)", np.log(b).clip(3.8, 4)),
        ("np.where(low, b, 0)", b * low),
        ("{a ** 2 / 2}", a**2 / 2),
        ("I(a - a.mean())", a - a.mean()),
        ("I(a / np.std(a[b > 50]))", a / np.std(a[old])),
        ("I(b / max(b))", b / b.max()),
        ("I(a > np.median(a))", a > a.median()),
        ("I(a - a[0])", a - a[0]),
        ("I(a / len(a))", a / 60),
        ("I(center(a) ** 2)", (a - a.mean()) ** 2),
        ("Q('a')", a),
    ],
)
def test_a_term_is_the_column_that_it_computes_whatever_rows_are_passed(term, column):
    found, by_hand = bft.select(f"y ~ {term}", DATA), bft.select(column.to_numpy(float), y)
    np.testing.assert_allclose(found.coef, by_hand.coef)
    for each in (found, pickle.loads(pickle.dumps(found))):
        for rows in ([2], [9, 4, 4]):
            expected = by_hand.predict()["mean"][rows]
            np.testing.assert_allclose(each.predict(DATA.iloc[rows])["mean"], expected)


@pytest.mark.parametrize("term", ["a.rank()", "np.cumsum(a)", "a.diff().fillna(0)", "np.sort(a)"])
def test_a_term_that_needs_the_other_rows_is_fitted_but_not_predicted(term):
    found = bft.select(f"y ~ {term} + b", DATA)
    with pytest.raises(bft.InputError, match="depends on the other rows"):
        found.predict(DATA[:5])


@pytest.mark.parametrize("outcome", ["scale(y)", "center(y)", "I(y - y.mean())", "Q('y')", "{-y}"])
def test_a_dot_leaves_out_the_outcome(outcome):
    found = bft.select(f"{outcome} ~ .", DATA[["a", "b", "y"]])
    pd.testing.assert_series_equal(found.inclusion, bft.select("y ~ a + b", DATA).inclusion)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("stem.width", "stem.width"),
        ("stem.width", "`stem.width`"),
        ("a.mean", "a.mean"),
        ("width (µm)", "`width (µm)`"),
        ("µm", "µm"),
        ("lambda", "`lambda`"),
        ("scale", "scale"),
        ("cafe\u0301", "caf\u00e9"),
    ],
)
def test_odd_names_inside_functions(name, written):
    data = pd.DataFrame({"leaf.area": np.exp(y), "a": a, name: b})
    expected = bft.select("y ~ a + np.log(b)", DATA).predict(DATA[:2])["mean"]
    for formula in (
        f"np.log(leaf.area) ~ a + np.log({written})",
        f"np.log(`leaf.area`) ~ . - {written} + np.log({written}.abs())",
    ):
        np.testing.assert_allclose(bft.select(formula, data).predict(data[:2])["mean"], expected)


@pytest.mark.parametrize("terms", [["a:g", "a:h"], ["g:h", "a"], ["g", "h:g", "a:h:g", "a:g"]])
@pytest.mark.parametrize("slab", [bft.GPrior(), pm.Normal.dist()])
def test_the_order_of_terms_and_of_their_factors_changes_nothing(terms, slab):
    def inclusion(order):
        found = bft.select(f"y ~ {' + '.join(order)}", DATA, slab=slab).inclusion
        return found.rename(lambda term: ":".join(sorted(term.split(":")))).sort_index()

    for order in list(permutations(terms))[::-5]:
        pd.testing.assert_series_equal(inclusion(order), inclusion(terms))
        mirrored = [":".join(term.split(":")[::-1]) for term in order]
        pd.testing.assert_series_equal(inclusion(mirrored), inclusion(terms))


def test_what_two_interactions_share_is_a_term():
    found = bft.select("y ~ a:g + a:h", DATA, slab=bft.GPrior())
    blocks = [a, a * (g == "q"), np.column_stack([a * (h == "v"), a * (h == "w")])]
    truth = brute_force(
        blocks, y, fixed_g(60), log_prior=lambda m: flat_sizes(m) if m[0] >= m.any() else -np.inf
    )
    np.testing.assert_allclose(found.inclusion[["a", "a:g", "a:h"]], truth["inclusion"])
    assert "'a' is a term of its own" in repr(found)


def test_an_interaction_is_named_in_either_order():
    found = bft.select("y ~ a * g + b", DATA, include="g:a")
    assert found.inclusion["a:g"] == 1 and found.draws(5, terms="g:a")["posterior"]["term"] == "a:g"


@pytest.mark.parametrize("spline", ["cr", "cc", "bs"])
def test_a_spline_that_spans_the_intercept(spline):
    from formulaic import model_matrix

    term = f"{spline}(a, df=4{', include_intercept=True' * (spline == 'bs')})"
    found = bft.select(f"y ~ {term} + b", DATA, slab=bft.GPrior())
    basis = model_matrix(f"0 + {term}", DATA).to_numpy()
    truth = brute_force([basis[:, 1:], b], y, fixed_g(60))
    np.testing.assert_allclose(found.log_bf, truth["log_odds"])
    np.testing.assert_allclose(found.predict(DATA[3:6])["mean"], found.predict()["mean"][3:6])


@pytest.mark.parametrize("cell", ["pu", "pv", "qu", "qw"])
def test_an_empty_cell(cell):
    data = DATA[g + h != cell].assign(y=y + 2 * (g + h == "pw"))
    found = bft.select("y ~ g * h", data, slab=bft.GPrior())
    main = [pd.get_dummies(data[name]).to_numpy(float)[:, 1:] for name in "gh"]
    # Five cells leave the interaction one direction, which any cell of a full square gives.
    square = (data["g"] == "p") & (data["h"] == next(x for x in "uvw" if x != cell[1]))
    truth = brute_force(
        [*main, square],
        data["y"],
        fixed_g(len(data)),
        log_prior=lambda m: flat_sizes(m) if m[:2].all() >= m[2] else -np.inf,
    )
    np.testing.assert_allclose(found.inclusion, truth["inclusion"])
    np.testing.assert_allclose(found.predict(data)["mean"], found.predict()["mean"])
    with pytest.raises(bft.InputError, match="combination of values"):
        found.predict({"g": cell[0], "h": cell[1]})


def test_an_interaction_with_nothing_left_is_noted():
    data = DATA[~(low & old)]
    found = bft.select("y ~ low * old", data)
    np.testing.assert_allclose(found.log_bf, bft.select("y ~ low + old", data).log_bf)
    assert "nothing of 'low:old'" in repr(found)


@pytest.mark.parametrize("formula", ["y ~ bb", "y ~ np.log(bb)", "bb ~ a", "y ~ . - bb"])
def test_a_missing_column_is_named_beside_those_that_exist(formula):
    with pytest.raises(
        bft.InputError, match=r"'bb', which the data lack\. The columns are 'b', 'a'"
    ):
        bft.select(formula, DATA)


@pytest.mark.parametrize(
    "formula",
    ["y ~ a +", "y ~ a b", "y ~ (a", "y ~ a ** b", "y ~ I(a +)", "y ~ `a", "y ~ a ~ b", "~ a", ""],
)
def test_a_malformed_formula_is_refused_in_plain_text(formula):
    with pytest.raises(bft.InputError) as refusal:
        bft.select(formula, DATA)
    assert "\x1b" not in str(refusal.value) and "factor_" not in str(refusal.value)
    str(refusal.value).encode("cp1252")


@pytest.mark.parametrize("formula", ["y ~ y + a", "np.exp(y) ~ a * y", "y ~ I(y > 0)"])
def test_the_outcome_on_both_sides_is_refused(formula):
    with pytest.raises(bft.InputError, match="both sides"):
        bft.select(formula, DATA)


@pytest.mark.parametrize(("count", "joint"), [(11, "*"), (40, "*"), (11, "+"), (40, "+")])
def test_too_many_interactions_are_refused(count, joint):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, count))).add_prefix("x")
    formula = f"y ~ ({joint.join(data)})" + f"**{count}" * (joint == "+")
    with pytest.raises(bft.LimitError, match="order of the interactions"):
        bft.select(formula, data.assign(y=y))
