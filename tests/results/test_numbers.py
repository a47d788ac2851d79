import numpy as np
import pandas as pd
import pytest

from pymc_bftest.results.numbers import listed


@pytest.mark.parametrize("form", [list, np.array, pd.Index, iter, dict.fromkeys])
def test_labels_are_listed_alike_in_any_container(form):
    assert listed(form(["a", "b"])) == "'a', 'b'"
    assert listed(form([1, 2, 3, 4]), most=2) == "1, 2 and 2 more"
