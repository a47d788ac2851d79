import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pymc_bftest import InputError
from pymc_bftest.model_priors import Bernoulli, BetaBinomial, BySize, Complexity, Uniform


@pytest.mark.parametrize(
    ("prior", "truth"),
    [
        (Uniform(), stats.binom(12, 0.5)),
        (Bernoulli(0.2), stats.binom(12, 0.2)),
        (Bernoulli(expected_size=3), stats.binom(12, 0.25)),
        (BetaBinomial(), stats.randint(0, 13)),
        (BetaBinomial(2, 5), stats.betabinom(12, 2, 5)),
        (BetaBinomial(expected_size=3), stats.betabinom(12, 1, 3)),
        (Complexity(a=2, c=3), stats.boltzmann(np.log(3 * 12**2), 13)),
        (BySize(lambda size: 0.5**size), stats.boltzmann(np.log(2), 13)),
        (BySize([0, 3, 3]), stats.randint(1, 3)),
        (BetaBinomial(max_size=4), stats.randint(0, 5)),
    ],
)
def test_size_distribution_and_prior_inclusion(prior, truth):
    np.testing.assert_allclose(np.exp(prior.log_size_prior(12)), truth.pmf(np.arange(13)))
    assert prior.prior_inclusion(12) == pytest.approx(truth.mean() / 12)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 60), st.floats(0.1, 20), st.floats(0.1, 20), st.integers(0, 70))
def test_models_sum_to_one(p, a, b, largest):
    for prior in (BetaBinomial(a, b, max_size=largest), Complexity(a, b), Uniform()):
        counts = special.comb(p, np.arange(p + 1))
        assert counts @ np.exp(prior.log_model_prior(p)) == pytest.approx(1)


def test_many_candidates_do_not_overflow():
    assert BetaBinomial(expected_size=5).prior_inclusion(100_000) == pytest.approx(5e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bernoulli(1.0), "prob"),
        (lambda: Bernoulli(0.1, expected_size=2), "not both"),
        (lambda: BetaBinomial(0, 1), "a must"),
        (lambda: BetaBinomial(expected_size=9).log_size_prior(4), "only 4 candidate"),
        (lambda: BySize([1, -1]), "non-negative"),
        (lambda: BySize([0, 0, 1], max_size=1).log_size_prior(4), "no size"),
        (lambda: Uniform(max_size=-1), "max_size"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        make()
