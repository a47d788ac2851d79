"""`Selection` and `Inclusion` mean the same by the same names."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pymc_bftest as bft
from tests.selection.truth import simulated

SAVED = Path(__file__).parent / "format_1"


@pytest.fixture(params=["Selection", "Inclusion"])
def result(request):
    return bft.from_netcdf(SAVED / f"{request.param}.nc")


def test_a_bound_is_named_by_its_side(result):
    assert result.bound.tolist() == result.summary()["bound"].tolist() == ["", ""]
    bounded = replace(result, bound=pd.Series(["lower", ""], result.bound.index))
    assert str(bounded).count("> ") == 1


def test_a_file_with_boolean_bounds_is_read_as_lower_bounds():
    X, y = simulated(200, 4, effects=(2.0,))
    found = bft.select(X, y, slab=bft.GPrior(), method="sample", random_seed=1)
    assert found.bound.tolist() == ["lower", "", "", ""]
    object.__setattr__(found, "bound", found.bound != "")  # as earlier versions saved it
    assert bft.from_datatree(found.to_datatree()).bound.tolist() == ["lower", "", "", ""]


def test_the_median_model_takes_a_probability_of_exactly_one_half(result):
    terms = result.inclusion.index
    tied = replace(result, inclusion=pd.Series([0.5, np.nextafter(0.5, 0)], terms))
    assert tied.median_model == [terms[0]]


def test_each_error_of_the_top_models_has_its_own_name(result):
    top = result.top_models()
    assert list(top)[:3] == ["terms", "size", "probability"]
    if isinstance(result, bft.Selection):
        assert list(top)[3:] == ["log_bf", "log_bf_error", "correction"]
    else:  # 800 nearly independent draws
        binomial = np.sqrt(top["probability"] * (1 - top["probability"]) / 800)
        assert list(top)[3:] == ["error"] and (top["error"] / binomial).between(0.7, 1.4).all()
