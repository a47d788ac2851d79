"""A point mass as a probability, beside the density of its slab."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_bftest.arguments import FloatArray
from pymc_bftest.distributions import Inclusion
from pymc_bftest.errors import DrawsError, InputError
from pymc_bftest.hypotheses.curves import Outline, bins, curves_of, histogram
from pymc_bftest.model.draws import as_tree
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import ALTERNATIVE, NULL, Canvas, Visuals, require
from pymc_bftest.plots.marks import chosen_terms, densities
from pymc_bftest.plots.panel import Panel, padded
from pymc_bftest.results import BayesFactor
from pymc_bftest.selection import Selection

PARTS = ("atom", "slab", "prior", "posterior", "null", "values")
USUAL_ATOMS, MOST_ATOMS = 4, 12
LEAST_HISTOGRAM_DRAWS = 20


@dataclass(frozen=True)
class _AtomAndSlab:
    """``before`` and ``after`` are the slab's probabilities; the outlines are given the slab."""

    name: Any
    null: float
    before: float
    after: float
    posterior: Outline | None
    prior: Outline | None = None


def plot_atom(
    result: Inclusion | Selection | BayesFactor,
    idata: Any = None,
    *,
    terms: Any = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """For each term, the probabilities of the atom and the slab, and the density within the slab.

    Parameters
    ----------
    result : Inclusion, Selection or BayesFactor
        A Bayes factor must be from `point_null` or a default test, against one point.
    idata : DataTree, optional
        The posterior draws behind an `Inclusion`, or behind a point null that did not have them.
    terms : list, optional
        Up to 12 elements of an `Inclusion`, or columns of a selection. By default, the four that
        are most probably in.
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``atom``, ``slab``, ``prior``, ``posterior``, ``null`` and ``values``.

    Examples
    --------
    >>> pc = bft.plot_atom(bft.ztest(0.48, 0.2), backend="none")
    >>> print(pc.get_viz("atom", "mass_0")["y_top"].max().round(3))
    0.242
    """
    require(result, Inclusion, Selection, BayesFactor)
    heading = "The atom's probability, and the posterior within the slab"
    if isinstance(result, BayesFactor):
        mixtures, heading = [_of_test(result, idata)], text.headline(result)
    elif isinstance(result, Selection):
        mixtures = _of_selection(result, terms)
    else:
        mixtures = _of_draws(result, idata, terms)
    panels = [f"{kind}_{i}" for i in range(len(mixtures)) for kind in ("mass", "density")]
    layout = {"height": 110 + 150 * len(mixtures), "columns": 2, "width_ratios": [1, 2.5]}
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, heading, panels, PARTS, layout, *options)
    for i, mixture in enumerate(mixtures):
        _masses(canvas[f"mass_{i}"], mixture)
        _slab(canvas[f"density_{i}"], mixture)
    return canvas.finish()


def _masses(panel: Panel, mixture: _AtomAndSlab) -> None:
    before, after = ([1 - share, share] for share in (mixture.before, mixture.after))
    for place, (part, color) in enumerate((("atom", NULL), ("slab", ALTERNATIVE))):
        panel.bars(part, place, after[place], span=0.6, color=color, alpha=0.55)
        height = np.nanmax([before[place], after[place]]) + 0.12
        panel.note("values", place, height, text.probability(after[place]))
    ends = [[-0.36, 0.36], [0.64, 1.36]]
    panel.segments("prior", ends, np.c_[before], color="B2", width=1.5, label="prior")
    panel.axis("x", limits=(-0.6, 1.6), ticks=([0, 1], [f"at {mixture.null:.4g}", "in the slab"]))
    panel.axis("y", "Probability", (0, 1.25), ([0, 0.5, 1], [0, 0.5, 1]))


def _slab(panel: Panel, mixture: _AtomAndSlab) -> None:
    panel.axis("x", f"{text.short(mixture.name, 48)}, if in the slab")
    panel.axis("y", "Density")
    if mixture.posterior is None:
        panel.note("values", 0.5, 0.5, "Too few draws fell in the slab")
        for which in "xy":
            panel.axis(which, limits=(0, 1), ticks=([], []))
        return
    densities(panel, mixture.prior, mixture.posterior)
    panel.rule("null", x=mixture.null, color=NULL, width=1.5, label="null")
    x = (mixture.prior or mixture.posterior)[0]
    # A distant null would squeeze the slab into a line.
    near = abs(mixture.null - x.mean()) < 4 * np.ptp(x)
    panel.axis("x", limits=padded(x, [mixture.null] * int(near), share=0.03))


def _of_test(result: BayesFactor, idata: Any) -> _AtomAndSlab:
    curves, *others = curves_of(result, idata)
    if others or curves.null[0] < curves.null[1]:
        raise InputError("This null is not one value of one quantity. Use plot_null.")
    before = result.prior_odds / (1 + result.prior_odds)
    outlines = curves.posterior, curves.prior
    return _AtomAndSlab(curves.quantity, curves.null[0], before, result.posterior_prob, *outlines)


def _of_selection(result: Selection, terms: Any) -> list[_AtomAndSlab]:
    # A factor's columns share its probabilities.
    design, columns = result.problem.design, result.coef.index
    owners = np.repeat(np.arange(len(result.inclusion)), np.diff(design.starts)[design.shown_terms])
    after = pd.Series(result.inclusion.to_numpy()[owners], columns)
    places = chosen_terms(after, terms, USUAL_ATOMS, MOST_ATOMS)
    needed = result.inclusion.index[np.unique(owners[places])].tolist()
    draws = result.draws(terms=needed)["posterior"]["coef"]
    before, mixtures = result.prior_inclusion.to_numpy()[owners], []
    for i in places:
        slab = _within_slab(draws.sel(column=str(columns[i])).to_numpy(), 0.0)
        mixtures.append(_AtomAndSlab(columns[i], 0.0, before[i], after.iloc[i], slab))
    return mixtures


def _of_draws(result: Inclusion, idata: Any, terms: Any) -> list[_AtomAndSlab]:
    if idata is None:
        raise InputError("An Inclusion holds no draws. Write plot_atom(result, idata).")
    posterior, mixtures = as_tree(idata)["posterior"].to_dataset(), []
    for i in chosen_terms(result.inclusion, terms, USUAL_ATOMS, MOST_ATOMS):
        name, null = result.inclusion.index[i], result.null.iloc[i]
        values = _element(posterior, name)
        if not np.isclose(values.mean(), result.coef.iloc[i], atol=1e-6 * values.std()):
            raise DrawsError(f"These are not the draws of {name} that the result came from.")
        shares = result.prior_inclusion.iloc[i], result.inclusion.iloc[i]
        mixtures.append(_AtomAndSlab(name, null, *shares, _within_slab(values, null)))
    return mixtures


def _element(posterior: Any, label: str) -> FloatArray:
    for name, array in posterior.items():
        if label == name or label.startswith(f"{name}["):
            array = array.transpose("chain", "draw", ...)
            cells = itertools.product(*(array.get_index(dim) for dim in array.dims[2:]))
            labels = [f"{name}[{', '.join(map(str, cell))}]" if cell else name for cell in cells]
            if label in labels:
                return array.to_numpy().reshape(-1, len(labels))[:, labels.index(label)]
    raise DrawsError(f"The draws have no {label}. Pass the ones that the result came from.")


def _within_slab(values: FloatArray, null: float) -> Outline | None:
    values = values[values != null]
    return histogram(values, bins(values)) if len(values) >= LEAST_HISTOGRAM_DRAWS else None
