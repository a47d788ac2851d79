import pymc as pm
import pytensor
import pytest
from scipy import stats

import pymc_bftest as bft
from tests.exact import assert_within_error


@pytest.fixture
def coin():
    with pytensor.config.change_flags(mode="FAST_COMPILE"), pm.Model() as model:
        pm.Binomial("k", 20, pm.Beta("p", 2, 2), observed=7)
        yield model


def bridge(model, /, **sample_kwargs):
    settings = {"cores": 1, "draws": 300, "tune": 100} | sample_kwargs
    return bft.evidence(
        model, method="bridge", sample_kwargs=settings, random_seed=1, progressbar=False
    )


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"chains": None, "random_seed": None, "var_names": None}, (4, 300)),
        ({"draws": None, "chains": 2, "target_accept": None}, (2, 1000)),
        ({"discard_tuned_samples": False, "progressbar": False, "quiet": None}, (4, 300)),
    ],
)
def test_none_means_the_default(coin, settings, shape):
    result = bridge(coin, **settings)
    assert result.idata.posterior["p"].shape == shape
    assert_within_error(result, stats.betabinom.logpmf(7, 20, 2, 2))


@pytest.mark.parametrize(
    "settings",
    [
        {"chains": 0},
        {"draws": 0},
        {"draws": 1e3},
        {"tune": -1},
        {"return_inferencedata": False},
        {"var_names": ["p"]},
        {"model": "another"},
    ],
)
def test_settings_that_leave_no_usable_draws_are_named(coin, settings):
    with pytest.raises(bft.InputError, match=f"sample_kwargs.*{next(iter(settings))}"):
        bridge(coin, **settings)
