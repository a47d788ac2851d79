"""How results print and save."""

import pickle
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_bftest as bft
from pymc_bftest.results import Record, storage
from tests.exact import SHAPE, as_posterior

HOSTILE = "<script>alert(1)</script> a|b *c* $d$ [e](f)"


def coin(prior, name="p"):
    with pm.Model() as model:
        pm.Binomial("heads", n=20, p=pm.Beta(name, prior, prior), observed=7)
    return model


@pytest.fixture(scope="module")
def results():
    draws = as_posterior(p=np.random.default_rng(0).beta(9, 15, SHAPE))
    bridge = bft.evidence(draws, model=coin(2), method="bridge", random_seed=2**70)
    laplace = bft.evidence(coin(5, "<b>p"), method="laplace")
    return [
        bridge,
        laplace,
        bft.bayes_factor(bridge, laplace, names=(HOSTILE, "a/b")),
        bft.compare({HOSTILE: bridge, "a/b": laplace}),
    ]


def assert_same(a, b):
    assert type(a) is type(b) or np.isscalar(a)
    if isinstance(a, Record):
        for field in fields(a):
            if field.metadata.get("saved", True):
                assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    elif isinstance(a, pd.DataFrame):
        pd.testing.assert_frame_equal(a, b)
    else:
        np.testing.assert_equal(a, b)


def test_results_survive_a_file_and_a_pickle(results, tmp_path):
    for result in results:
        result.to_netcdf(tmp_path / "result.nc")
        assert_same(result, bft.from_netcdf(tmp_path / "result.nc"))
        assert_same(result, pickle.loads(pickle.dumps(result)))


def test_a_result_sits_beside_draws(results, tmp_path):
    tree = as_posterior(p=np.zeros(SHAPE))
    for result in (results[0], results[3]):
        tree.update(result.to_datatree())
    tree.to_netcdf(tmp_path / "all.nc")
    assert_same(results[3], bft.from_netcdf(tmp_path / "all.nc", group="comparison"))
    assert float(tree["evidence"]["log_evidence"]) == results[0].log_evidence
    with pytest.raises(bft.InputError, match="group="):
        bft.from_datatree(tree)


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("format_*/**/*.nc")), ids=str)
def test_files_of_every_format_still_open(path):
    result = bft.from_netcdf(path)
    assert type(result).__name__ == path.stem
    expected = pd.read_csv(path.with_suffix(".csv"))
    np.testing.assert_allclose(result.summary()[expected.columns].astype(float), expected)
    assert "pymc_bftest" in result.report()


def test_a_newer_format_is_refused(results):
    tree = results[0].to_datatree()
    tree["evidence"].attrs["format_version"] += 1
    with pytest.raises(bft.InputError, match="Upgrade"):
        bft.from_datatree(tree)
    with pytest.raises(bft.InputError, match="no saved result"):
        bft.from_datatree(xr.DataTree())


def test_users_text_stays_text(results):
    for result in results[1:]:
        for markup in (result._repr_html_(), result.report()):
            assert "<script>" not in markup
            assert "<b>" not in markup
    assert r"a\|b \*c\* \$d\$ \[e\](f)" in results[3].report()


def test_digits_follow_the_error(results):
    printed = repr(replace(results[0], log_evidence=-47.31249, error=0.0061))
    assert printed.startswith("Log marginal likelihood: -47.312 (error 0.0061)")


def test_a_report_names_the_sources_of_the_error(results):
    sources = {"Monte Carlo": 0.003, "quadrature": 0.0, "allowance for a funnel": 0.02}
    report = replace(results[2], error_sources=sources).report()
    assert "in nats: allowance for a funnel 0.02; Monte Carlo 0.003." in report


def test_a_report_states_what_a_reader_needs(results):
    report = results[2].report()
    for needed in ("p ~ Beta(", "1 observation", "Prior odds: 1", "R-hat", "Laplace", "pymc 6."):
        assert needed in report


@dataclass(frozen=True, kw_only=True)
class Anything(Record, saved_as="Anything"):
    content: Any


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
LEAVES |= st.lists(st.floats(), max_size=3).map(np.array)
LEAVES |= st.lists(st.text(st.characters(categories=["L", "P"])), min_size=1, max_size=3).map(
    lambda labels: pd.DataFrame(np.eye(len(labels)), index=labels, columns=labels)
)
NESTED = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text(), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(NESTED)
def test_any_content_round_trips(content):
    written = storage.store(Anything(content=content), "group").to_netcdf(engine="h5netcdf")
    restored = storage.restore(xr.load_datatree(written, engine="h5netcdf"), "group")
    assert_same(content, restored.content)
