"""What a result records of a model: its priors as text, and the identity of its data."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_bftest.audit.prepare import Declarations, prepare
from tests.audit.helpers import Y

pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore::UserWarning")]


def prepared(define, **declared):
    with pm.Model() as model:
        define()
    rng = np.random.default_rng(1)
    return prepare(model, None, Declarations(**declared), rng=rng, target_error=2e-4)


TEXTS = {
    "Gamma(2, 3)": lambda: pm.Gamma("x", 2, 3),
    "Exponential(4)": lambda: pm.Exponential("x", 4),
    "Exponential(0.25)": lambda: pm.Exponential("x", scale=4),
    "HalfNormal(5)": lambda: pm.HalfNormal("x", 5, shape=100),
    "Normal([1, 2], 0.5)": lambda: pm.Normal("x", [1, 2], tau=4),
    "Normal(0, 1 / sqrt(t))": lambda: pm.Normal("x", tau=pm.Gamma("t", 1, 1)),
    "Normal(1 - (a - 2), exp(a)**2)": lambda: pm.Normal(
        "x", 1 - ((a := pm.Normal("a")) - 2), pt.exp(a) ** 2
    ),
    "Truncated(Cauchy(0, 2), 0, inf)": lambda: pm.Truncated("x", pm.Cauchy.dist(0, 2), lower=0),
    "Normal(0, 1), ordered": lambda: pm.Normal(
        "x", shape=2, transform=pm.distributions.transforms.ordered
    ),
}


@pytest.mark.parametrize("text", TEXTS)
def test_priors_read_as_users_write_them(text):
    assert prepared(TEXTS[text]).priors["x"] == text


def test_different_improper_priors_never_read_the_same():
    def long_weight(last):
        def define():
            x = pm.Flat("x", shape=9)
            pm.Potential("w", (x * np.append(np.arange(8.0), last)).sum())

        return define

    shared = {"shared_improper": ["x"], "potentials": {"w": "prior"}}
    texts = [prepared(long_weight(last), **shared).priors["x"] for last in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]

    def custom(power):
        return lambda: pm.CustomDist("x", logp=lambda value: -power * pt.log(abs(value)))

    texts = [prepared(custom(power), shared_improper="x").priors["x"] for power in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_the_default_start_of_a_time_series_is_noted():
    [note] = prepared(lambda: pm.GaussianRandomWalk("x", steps=3)).notes
    assert "'x' starts from Normal(0, 100)" in note
    assert not prepared(lambda: pm.AR("x", 0.5, init_dist=pm.Normal.dist(), steps=3)).notes


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.permutations(range(5)), st.integers(1, 4))
def test_the_digest_ignores_names_order_and_grouping(order, cut):
    whole = prepared(lambda: pm.Normal("y", observed=Y)).observations
    parts = np.split(Y[order], [cut])
    split = prepared(lambda: [pm.Normal(f"z{i}", observed=p) for i, p in enumerate(parts)])
    assert split.observations.digest == whole.digest
    assert (split.observations.ordered_digest == whole.ordered_digest) == (order == sorted(order))


def test_the_digest_ignores_types_and_imputed_entries_but_not_values():
    def digest(data):
        return prepared(lambda: pm.Normal("y", observed=data)).observations.digest

    same = [[0, 2], pd.Series([-0.0, 2.0]), np.array([0, np.nan, 2]), np.float32([[0], [2]])]
    assert len(set(map(digest, same))) == 1
    assert digest([0, 2]) not in (digest([0, 2 + 1e-12]), digest([0, 2, 2]))


@pytest.mark.parametrize(
    ("define", "expected"),
    [
        (lambda data: pm.Poisson("y", 1, observed=data), 4),
        (lambda data: pm.Normal("y", observed=data), 0),
        (lambda data: pm.HurdleGamma("y", psi=0.5, alpha=1, beta=1, observed=data), 2),
        (lambda data: pm.Censored("y", pm.Normal.dist(), 0, 3, observed=data), 3),
    ],
)
def test_values_with_a_probability_are_counted(define, expected):
    assert prepared(lambda: define([0.0, 0.0, 1.0, 3.0])).observations.n_discrete == expected
