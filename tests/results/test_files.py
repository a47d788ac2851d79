"""Saved files that are old, damaged, foreign or edited."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_bftest as bft
from pymc_bftest.results.storage import RECORD_TYPES, Record, restore, saved_as, store
from tests.selection.truth import simulated

HERE = Path(__file__).parent
X, Y = simulated(40, 4)
DATA = X.assign(y=Y, g=list("pq") * 20)


@pytest.fixture
def path(tmp_path):
    bft.ttest_from_stats(0.4, 30).to_netcdf(tmp_path / "result.nc")
    return tmp_path / "result.nc"


@pytest.mark.parametrize("version", [1, 2])
def test_a_formula_of_every_format_predicts_what_it_did(version, tmp_path):
    folder = HERE / f"format_{version}" / "formula"
    rows, found = pd.read_csv(folder / "predictions.csv"), bft.from_netcdf(folder / "Selection.nc")
    found.to_netcdf(tmp_path / "again.nc")
    for each in (found, bft.from_netcdf(tmp_path / "again.nc")):
        np.testing.assert_allclose(each.predict(rows)["mean"], rows["mean"])
        assert each.levels["h"] == ["u", "v", "w"]


def test_a_table_of_format_1_still_predicts():
    found = bft.from_netcdf(HERE / "format_1" / "Selection.nc")
    expected = found.intercept + 2 * found.coef["a"] + 3 * found.coef["b"]
    assert found.predict({"b": 3, "a": 2})["mean"].item() == pytest.approx(expected)


def test_no_flipped_bit_goes_unnoticed(path):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    value = whole.index(np.float64(bft.from_netcdf(path).log_bf).tobytes())
    for place in (value + 6, 0, len(whole) - 1, *rng.integers(len(whole) - 84, size=200)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with pytest.raises(bft.InputError, match="checksum"):
            bft.from_netcdf(path)


def test_a_changed_value_beside_draws_is_noticed(tmp_path):
    tree = bft.ttest_from_stats(0.4, 30).to_datatree()
    tree["bayes_factor"]["log_bf"] += 1e-12
    tree.to_netcdf(tmp_path / "all.nc", engine="h5netcdf")
    with pytest.raises(bft.InputError, match="changed in bayes_factor/log_bf"):
        bft.from_netcdf(tmp_path / "all.nc")


def test_other_programs_can_read_a_file_and_add_to_it(path):
    before = xr.load_datatree(path, engine="h5netcdf")["bayes_factor"]["log_bf"].item()
    xr.Dataset({"x": 1.0}).to_netcdf(path, mode="a", group="mine", engine="h5netcdf")
    assert bft.from_netcdf(path).log_bf == before


@pytest.mark.parametrize("share", [0, 0.001, 0.25, 0.95])
def test_a_file_cut_short(path, share):
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(bft.InputError, match="cut short"):
        bft.from_netcdf(path)


def test_a_wrong_file(path):
    DATA.to_csv(path)
    for wrong in (path, path.parent):
        with pytest.raises(bft.InputError, match="not a whole netCDF file"):
            bft.from_netcdf(wrong)
    DATA.to_xarray().to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bft.InputError, match="no saved result"):
        bft.from_netcdf(path)


def as_format_1(result, old, new):
    """Format 1 has no checksums, so an edit gets as far as the reader."""
    tree = result.to_datatree()
    attrs = tree[result.group].attrs
    assert old in attrs["layout"]
    del attrs["checksums"]
    attrs.update(format_version=1, layout=attrs["layout"].replace(old, new))
    return tree


@pytest.mark.parametrize(("old", "new"), [("{", "["), ('"log_bf":', '"log_bg":'), ("Hypo", "Hy")])
def test_a_damaged_layout(old, new):
    with pytest.raises(bft.InputError, match="saved result"):
        bft.from_datatree(as_format_1(bft.ttest_from_stats(0.4, 30), old, new))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(v0 + (np.save({mark}, 0) or 0))",
        "y ~ I(v0 + len(str(open({mark}, 'w'))))",
        "y ~ v0.to_csv({mark})",
        "y ~ v0.values.tofile({mark})",
        "y ~ v0.map(lambda v: open({mark}, 'w'))",
        "y ~ v0.agg('to_csv', 0, {mark})",
        "y ~ I([open({mark}, 'w') for _ in v0])",
        "Q(np.save({mark}, 0)) ~ v0",
        "scale(np.save({mark}, 0)) ~ v0",
    ],
)
def test_a_formula_in_a_file_runs_no_code(formula, tmp_path):
    text = formula.format(mark=repr((tmp_path / "mark").as_posix()))
    with pytest.raises(bft.InputError):
        bft.select(text, DATA)
    found = bft.from_datatree(as_format_1(bft.select("y ~ v0", DATA), '"y ~ v0"', json.dumps(text)))
    assert "v0" in found.report()
    with pytest.raises(bft.InputError):
        found.predict(DATA)
    assert not list(tmp_path.iterdir())


def test_transforms_and_splines_predict_after_loading(tmp_path):
    terms = "cr(v0, df=4) + bs(v1, df=4) + poly(v2, 2) * C(g, contr.sum) + I(v3 - v3.mean())"
    found = bft.select(f"np.exp(y / 3) ~ {terms}", DATA)
    found.to_netcdf(tmp_path / "result.nc")
    again = bft.from_netcdf(tmp_path / "result.nc").predict(DATA[5:7])
    np.testing.assert_allclose(again["mean"], found.predict()["mean"][5:7])


def test_no_saved_name_has_been_dropped():
    """The list holds every record and field that a released format can contain."""
    for name in bft.__all__:
        getattr(bft, name)
    for record, fields in json.loads((HERE / "saved_names.json").read_text()).items():
        assert set(fields) <= set(RECORD_TYPES[record].saved_fields()), record


def test_a_record_is_saved_under_its_saved_names():
    @dataclass(frozen=True, kw_only=True)
    class Renamed(Record, saved_as="Original"):
        new: float = field(metadata=saved_as("old"))

    tree = store(Renamed(new=1.5), "group")
    assert tree["group"].attrs["result_type"] == "Original" and tree["group"]["old"] == 1.5
    assert restore(tree, "group") == Renamed(new=1.5)
