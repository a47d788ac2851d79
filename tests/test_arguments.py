"""Flags, absurd sizes, and text that any terminal can print."""

import ast
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pymc_bftest as bft

X, Y = [1.0, 2.0, 3.0, 4.5], [2.0, 3.0, 5.0, 4.0]


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", n=20, p=pm.Beta("p", 2, 2), observed=7)
    return model


def plan(**options):
    return bft.design_analysis(bft.design.ZTest(), n_sims=20, **{"n": [10, 20]} | options)


FLAGS = [
    ("paired", lambda v: bft.ttest(X, Y, v)),
    ("complement", lambda v: bft.ttest_from_stats(2, 20, None, 1, (0, 1), v)),
    ("complement", lambda v: bft.ztest(1, 1, interval=(0, 1), complement=v)),
    ("complement", lambda v: bft.correlation_test(X, Y, interval=(0, 1), complement=v)),
    ("complement", lambda v: bft.proportion_test(3, 9, interval=(0, 0.4), complement=v)),
    ("sequential", lambda v: plan(sequential=v)),
    ("interpolate", lambda v: plan().smallest_n(interpolate=v)),
    ("progressbar", lambda v: plan(progressbar=v)),
    ("progressbar", lambda v: bft.select(X, Y, progressbar=v)),
    ("progressbar", lambda v: bft.evidence(coin(), progressbar=v)),
    ("assume_same_data", lambda v: bft.bayes_factor(coin(), coin(), assume_same_data=v)),
    ("assume_same_data", lambda v: bft.compare({"a": coin(), "b": coin()}, assume_same_data=v)),
    ("predictive", lambda v: bft.average(bft.compare({"a": coin(), "b": coin()}), predictive=v)),
]


@pytest.mark.parametrize(("name", "call"), FLAGS)
@pytest.mark.parametrize("value", ["greater", 1])
def test_a_flag_is_true_or_false(name, call, value):
    with pytest.raises(bft.InputError, match=f"{name} must be True or False"):
        call(value)


def test_a_numpy_boolean_is_a_flag():
    assert bft.ttest(X, Y, np.True_).log_bf == pytest.approx(bft.ttest(np.subtract(X, Y)).log_bf)


@pytest.mark.parametrize("stop", [10**9, 10**30])
def test_a_huge_range_of_sample_sizes_is_refused(stop):
    with pytest.raises(bft.LimitError, match="sample sizes"):
        plan(n=range(2, stop))
    with pytest.raises(bft.LimitError, match="sample sizes"):
        bft.running_bayes_factor(bft.ttest, X, n=range(2, stop))


def test_results_print_on_a_windows_pipe():
    saved = map(bft.from_netcdf, Path(__file__).parent.glob("results/format_*/*.nc"))
    for result in (bft.ttest_from_stats(2.5, 30), plan(truth=1, regime="local"), *saved):
        text = str(result) + result.report()
        assert text.encode("cp1252", "replace").decode("cp1252") == text


def test_no_message_holds_a_character_that_a_windows_pipe_lacks():
    package, lacking = Path(bft.__file__).parent, set()
    for path in set(package.rglob("*.py")) - set(package.glob("plots/*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [n.value for n in set(nodes) - docstrings if isinstance(n, ast.Constant)]
        signs = set("".join(map(str, texts))) - set("≠√")  # results spell these two out
        lacking |= {(path.name, sign) for sign in signs if not sign.encode("cp1252", "ignore")}
    assert not lacking
