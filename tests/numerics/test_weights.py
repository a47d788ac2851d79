"""The rules for importance weights, on weights whose tails are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_bftest.numerics.weights import WeightedSample, has_reliable_error, systematic_resample


@pytest.mark.parametrize(("shape", "reliable"), [(0.3, True), (0.75, False)])
def test_weights_are_trusted_only_with_a_finite_variance(shape, reliable):
    # Pareto weights. The 1,341 in the tail estimate the shape to about 0.05.
    log_weights = shape * np.random.default_rng(0).exponential(size=200_000)
    assert has_reliable_error(log_weights) is reliable


@pytest.mark.parametrize(("hits", "reliable"), [(0, False), (150, False), (250, True)])
def test_a_rare_indicator_has_no_tail_but_needs_enough_hits(hits, reliable):
    assert has_reliable_error(np.where(np.arange(10**5) < hits, 0, -np.inf)) is reliable


@settings(max_examples=25, deadline=None, derandomize=True)
@given(log_spread=st.floats(1, 20), wanted=st.integers(100, 900))
def test_tempering_leaves_the_effective_size_asked_for(log_spread, wanted):
    log_weights = np.exp(log_spread) * np.random.default_rng(0).normal(size=1000)
    tempered = WeightedSample(np.empty((1000, 0)), log_weights).tempered(wanted)
    assert tempered.ess == pytest.approx(wanted, rel=0.1)


def test_systematic_resampling_is_within_one_of_each_expected_count():
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(50))
    counts = np.bincount(systematic_resample(weights, 1000, rng), minlength=50)
    assert np.abs(counts - 1000 * weights).max() < 1
