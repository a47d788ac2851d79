"""What holds for every plot."""

import json
from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from arviz_base import rcParams
from arviz_plots import PlotCollection
from bokeh.embed import json_item

import pymc_bftest as bft
from pymc_bftest.plots import text
from pymc_bftest.results import Check
from tests.plots.helpers import ODD, heading, marks

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def render(collection):
    figure = collection.get_viz("figure")
    if collection.backend == "matplotlib":
        return figure.draw_without_rendering()
    return figure.to_json() if collection.backend == "plotly" else json.dumps(json_item(figure))


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
def test_every_plot_renders_and_leaves_the_settings_alone(calls, backend):
    plt.figure()  # settles matplotlib's own choice of a back end
    before = dict(matplotlib.rcParams), dict(rcParams)
    for plot, *arguments in calls.values():
        collection = plot(*arguments, backend=backend)
        assert isinstance(collection, PlotCollection)
        render(collection)
        plt.close("all")
    assert (dict(matplotlib.rcParams), dict(rcParams)) == before


def test_a_failed_check_shows_even_without_a_title(calls):
    failed = (Check.at_most("R-hat", 2, 1.05, "Sample more."),)
    for plot, result, *others in calls.values():
        assert "RELIABLE" not in heading(plot(result, *others, backend="none"))
        bad = replace(result, checks=failed)
        collection = plot(bad, *others, backend="none", visuals={"title": False})
        assert heading(collection) == "NOT RELIABLE. Failed: R-hat"


def test_a_restored_result_gives_the_same_picture(calls):
    needs_source = {"null of test", "null of model", "atom of test"}
    for name, (plot, result, *others) in calls.items():
        restored = bft.from_datatree(result.to_datatree())
        if name in needs_source:
            with pytest.raises(bft.InputError, match="saved one has lost its model"):
                plot(restored, backend="none")
            continue
        first, second = (plot(each, *others, backend="none") for each in (result, restored))
        for panel in first.viz["plot"]:
            np.testing.assert_equal(first.get_target(panel, {}), second.get_target(panel, {}))


def test_numerator_and_denominator_are_named(calls):
    for name in ["compare tests", "null of test", "design", "running", "calibration"]:
        plot, *arguments = calls[name]
        assert "'alternative' over 'null'" in heading(plot(*arguments, backend="none"))


def test_wrong_arguments_are_refused_by_name(calls, selection):
    for plot, *arguments in calls.values():
        with pytest.raises(bft.InputError, match="not DataFrame"):
            plot(pd.DataFrame(), backend="none")
        with pytest.raises(bft.InputError, match=r"visuals.*'legend', not 'colour'"):
            plot(*arguments, backend="none", visuals={"colour": False})
    with pytest.raises(bft.InputError, match="backend must be one of"):
        bft.plot_inclusion(selection, backend="seaborn")
    with pytest.raises(bft.InputError, match="nearest names are 'weak'"):
        bft.plot_inclusion(selection, terms=["week"], backend="none")


def test_users_text_stays_text(comparison):
    shown = bft.plot_compare(comparison, backend="plotly").get_viz("figure").layout
    for label in (shown.title.text, shown.yaxis.ticktext[0]):
        assert "&#36;&#36;\\oops{&#36;&#36; &lt;b&gt;x&lt;/b&gt;" in label

    collection = bft.plot_compare(comparison, backend="bokeh")
    label = collection.get_target("log_bf", {}).yaxis[0].major_label_overrides[2]
    assert label.replace("\u200b", "") == ODD
    assert "$$" not in label and "\\(" not in label
    assert "&lt;b&gt;" in collection.get_viz("figure_title").text

    axes = bft.plot_compare(comparison, backend="matplotlib").get_target("log_bf", {})
    assert axes.get_yticklabels()[0].get_text() == ODD.replace("$", r"\$")


def test_visuals_restyle_and_remove(selection):
    visuals = {"prior": False, "posterior": {"color": "red"}, "title": {"text": "Mine"}}
    collection = bft.plot_inclusion(selection, backend="none", visuals=visuals)
    [points] = marks(collection, "inclusion", "scatter")
    assert (points["facecolor"], heading(collection)) == ("red", "Mine")


def test_figure_size_and_drawing_again(selection, comparison):
    first = bft.plot_inclusion(selection, backend="matplotlib", figure_kwargs={"figsize": (5, 2)})
    assert first.get_viz("figure").get_size_inches().tolist() == [5, 2]
    assert bft.plot_inclusion(selection, plot_collection=first) is first
    assert len(first.get_target("inclusion", {}).collections) == 4
    with pytest.raises(bft.InputError, match="no panel 'log_bf'"):
        bft.plot_compare(comparison, plot_collection=first)


def test_long_names_are_cut_where_they_agree():
    names = [f"Answer to the long question number {i} in the second wave of it" for i in range(99)]
    labels = text.distinct([*names, "short"])
    assert len(set(labels)) == 100 and labels[-1] == "short"
    assert max(map(len, labels)) <= text.LONGEST_NAME
