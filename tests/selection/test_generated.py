"""Random small problems, and the Bayes factors of terms that are all but certainly in or out."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from references.generated import selections
from tests.selection.truth import simulated


def assert_right(case, seed):
    table = selections.compare(case, seed)
    # The errors come from 16 chains, so four normal errors are this many of them.
    allowed = np.maximum(stats.t(15).isf(stats.norm.sf(4)) * table["error"], selections.FLOOR)
    assert (table["gap"].abs() <= allowed).all(), f"{case.words}\n{table}"
    assert (table["stated"]["inclusion"] <= 0.005).all()
    return table


@pytest.mark.parametrize("number", range(24))
def test_generated_problems(number):
    assert_right(selections.generate([0, number]), number)


@pytest.mark.parametrize("method", ["enumerate", "sample"])
@pytest.mark.parametrize(
    "seed",
    [(1, 104), (1, 144), (1, 170), (1, 229), (1, 260), (1, 292), (2, 125), (2, 295), (4, 116)],
)
def test_terms_that_the_posterior_leaves_on_one_side(seed, method):
    """Very strong terms, very weak ones, and interactions of improbable parents."""
    case = selections.generate(seed)
    case.options["method"] = method
    table = assert_right(case, seed[1])
    assert (table["stated"]["log_bf"] < 1).all()


def test_the_bayes_factor_of_a_term_that_separates_the_outcome():
    x, y = np.linspace(-1, 1, 20), (np.arange(20) >= 11) * 1
    z, b = (x - x.mean()) / x.std(), np.linspace(-30, 80, 551)[:, None]
    a = np.linspace(-1, 1, 601) * (12 + 2.5 * abs(b))
    fit = sum(special.log_expit((2 * v - 1) * (a + b * u)) for u, v in zip(z, y, strict=True))
    cell = np.log((a[:, 1:2] - a[:, :1]) * (b[1] - b[0]))
    truth = special.logsumexp(fit + stats.norm.logpdf(b, 0, 10) + cell) - special.betaln(9, 11)
    found = bft.select(x, y, family="logistic", slab=pm.Normal.dist(0, 10), random_seed=1)
    assert found.log_bf.item() == pytest.approx(truth, abs=4 * found.log_bf_error.item())
    assert found.log_bf_error.item() < 0.02


def test_separation_under_a_cauchy_slab_is_refused_by_name():
    x = np.linspace(-1, 1, 20)
    with pytest.raises(bft.ImproperPriorError, match="'x0' separate 'y' perfectly"):
        bft.select(x, x > 0, family="logistic", slab=bft.JZS(), random_seed=1, max_seconds=5)


def test_sampling_gives_every_interaction_a_bayes_factor():
    X, y = simulated(200, 6, correlation=0.1, effects=(0.8,))
    call = f"y ~ ({' + '.join(X)})**2", X.assign(y=y)
    options = {"slab": bft.GPrior(), "model_prior": bft.model_priors.Complexity(), "random_seed": 1}
    exact, sampled = (bft.select(*call, method=m, **options) for m in ("enumerate", "sample"))
    table = pd.DataFrame({"gap": sampled.log_bf - exact.log_bf, "error": sampled.log_bf_error})
    table = table[sampled.bound == ""]
    assert (table["gap"].abs() < 4.5 * table["error"] + 0.01).all(), table
    assert table["error"].median() < 0.6 and table["gap"].abs().median() < 0.2
