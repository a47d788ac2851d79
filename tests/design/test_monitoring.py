import numpy as np
import pandas as pd
import pytest

import pymc_bftest as bft


def z_test(x):
    return bft.ztest(np.mean(x), len(x) ** -0.5)


def test_the_running_bayes_factor_is_the_closed_form_at_each_look():
    x = np.random.default_rng(3).normal(0.4, 1, 120)
    path = bft.design.running_bayes_factor(z_test, x)
    n = np.arange(1, 121)
    expected = x.cumsum() ** 2 / (2 * n + 2) - np.log1p(n) / 2
    np.testing.assert_allclose(path.log_bf, expected)
    assert (path.stopping_n, path.conclusion) == (n[expected >= np.log(10)][0], "alternative")
    early = bft.design.running_bayes_factor(z_test, pd.Series(x[:5]), n=[2, 4, 50])
    assert (early.n.tolist(), early.stopping_n, early.conclusion) == ([2, 4], None, "inconclusive")


def test_looks_that_the_test_refuses_are_shown():
    path = bft.design.running_bayes_factor(bft.ttest, [3, 3, 4, 6], [1, 1, 1, 2], paired=True)
    assert path.summary()["evidence"].tolist()[:3] == ["failed", "failed", "inconclusive"]
    assert "no spread" in repr(path)


def test_long_data_get_at_most_a_thousand_looks():
    path = bft.design.running_bayes_factor(lambda x: 1.0, np.zeros(10_005))
    assert path.n.tolist() == [*range(100, 10_001, 100), 10_005]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([1, 2, np.nan, 4],), "missing"),
        (([1, 2, 4], [1, 2]), "one row for each"),
        ((3,), "one row"),
    ],
)
def test_faults_in_monitored_data_are_refused(data, message):
    with pytest.raises(bft.InputError, match=message):
        bft.design.running_bayes_factor(bft.ttest, *data)
