"""How well a proposal covers the posterior."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_bftest.errors import InputError
from pymc_bftest.hypotheses.curves import histogram
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import ALTERNATIVE, NULL, Canvas, Visuals, require, two_abreast
from pymc_bftest.plots.panel import Panel
from pymc_bftest.results import BayesFactor, Comparison, Evidence
from pymc_bftest.results.numbers import with_error

PARTS = ("posterior", "proposal", "reference")
MOST_PANELS = 12
RATIO_BINS = 50


def plot_bridge(
    result: Evidence | BayesFactor | Comparison,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The log of posterior over proposal density, at posterior draws and at proposal draws.

    With a good proposal both lie close about 0. Draws far to the right are in places that the
    proposal seldom reaches. Importance sampling has only the proposal's.

    Parameters
    ----------
    result : Evidence, BayesFactor or Comparison
        There is a panel for each of the first 12 models that used bridge or importance sampling.
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``posterior``, ``proposal`` and ``reference``.

    Examples
    --------
    >>> with pm.Model():
    ...     heads = pm.Binomial("heads", n=20, p=pm.Beta("p", 2, 2), observed=7)
    ...     idata = pm.sample(cores=1, random_seed=1, quiet=True)
    ...     result = bft.evidence(idata, method="bridge", random_seed=1)
    >>> list(bft.plot_bridge(result, backend="none").viz["plot"])
    ['model_0']
    """
    require(result, Evidence, BayesFactor, Comparison)
    sampled = [(name, each) for name, each in _evidences(result) if each.log_ratios]
    if not sampled:
        raise InputError(
            "No proposal was used here: the result came from a closed form, quadrature or another "
            'route. For this plot, compute the evidence with method="bridge".'
        )
    heading = "Overlap of the proposal and the posterior"
    heading += f": the first {MOST_PANELS} of {len(sampled)} models" * (len(sampled) > MOST_PANELS)
    panels = [f"model_{i}" for i in range(min(len(sampled), MOST_PANELS))]
    layout = two_abreast(len(panels), 70, 260)
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, heading, panels, PARTS, layout, *options)
    for panel, (name, evidence) in zip(panels, sampled, strict=False):
        _ratios(canvas[panel], evidence)
        canvas[panel].title(_caption(name, evidence))
    return canvas.finish()


def _evidences(result: Evidence | BayesFactor | Comparison) -> list[tuple[str, Evidence]]:
    if isinstance(result, Comparison):
        return list(result.evidences.items())
    if isinstance(result, BayesFactor):
        names = result.alternative.name, result.null.name
        return list(zip(names, result.evidences, strict=False))
    return [("", result)]


def _caption(name: str, evidence: Evidence) -> str:
    estimate = with_error(evidence.log_evidence, evidence.error)
    label = text.short(name) + (" (not reliable)" if name and not evidence.reliable else "")
    return f"{label}\nLog evidence {estimate}".strip()


def _ratios(panel: Panel, evidence: Evidence) -> None:
    every = np.concatenate(list(evidence.log_ratios.values()))
    # Proposals far to the left have no weight, but every point far to the right matters.
    lower, upper = np.quantile(every[np.isfinite(every)], [0.01, 1])
    reach = max(upper, 1e-3)
    edges = np.linspace(np.clip(lower, -max(3 * reach, 10), -1e-3), reach, RATIO_BINS + 1)
    for part, color in (("proposal", NULL), ("posterior", ALTERNATIVE)):
        if part in evidence.log_ratios:
            x, density = histogram(evidence.log_ratios[part], edges)
            panel.band(part, x, 0, density, color=color, alpha=0.5, label=f"at {part} draws")
    panel.rule("reference", x=0, color="B2")
    panel.axis("x", "log(posterior / proposal)")
    panel.axis("y", "Density")
