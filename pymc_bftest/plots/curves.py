"""The prior and posterior of a tested quantity, as points to join.

They are for the eye only: no Bayes factor is ever read from them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.audit.prepare import audited_draws
from pymc_bftest.audit.restricted_prior import RestrictedPrior
from pymc_bftest.distributions.labels import element_labels
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.hypotheses.default_tests.base import DefaultTest
from pymc_bftest.hypotheses.point_nulls.constraints import as_reported
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.null_model import Equations
from pymc_bftest.model.quantities import Quantities, Values
from pymc_bftest.numerics.line_integral import log_integral
from pymc_bftest.results import BayesFactor, Evidence

PRIOR_DRAWS = 2**16
MOST_EQUATIONS = 12
#: The view takes in the prior's bulk only as far as this many times the posterior's range.
WIDEST_VIEW = 2

type Outline = tuple[FloatArray, FloatArray]


@dataclass(frozen=True)
class Curves:
    """Densities under the alternative. ``null`` is an interval, with equal ends for a point."""

    quantity: str
    null: tuple[float, float]
    prior: Outline
    posterior: Outline
    exact: bool


def curves_of(result: BayesFactor, idata: Any) -> list[Curves]:
    if np.ndim(result.log_bf):
        raise InputError("This plot is for one test. Run that test alone, or use plot_compare.")
    if isinstance(result.source, DefaultTest):
        with np.errstate(all="ignore"):
            return [_of_default_test(result.source)]
    if not isinstance(result.source, Equations):
        raise InputError(
            "This plot needs the result of point_null or of a default test, as it was returned: a "
            "saved one has lost its model. For any other Bayes factor, use plot_compare."
        )
    evidence = result.evidences[0]
    if idata is None and (idata := evidence.idata) is None:
        raise InputError(
            "This Bayes factor was computed without posterior draws, and the plot needs them. Run "
            "pm.sample() on the model, and pass what it returns as idata."
        )
    return _of_model(evidence, result.source, idata)


def histogram(values: FloatArray, edges: FloatArray, weights: Any = None) -> Outline:
    """A density that counts the values beyond the edges in its total. Unlike a kernel estimate,
    it smooths over no gap or boundary."""
    total = len(values) if weights is None else weights.sum()
    heights = np.histogram(values, edges, weights=weights)[0] / total / np.diff(edges)
    return np.repeat(edges, 2), np.concatenate([[0], np.repeat(heights, 2), [0]])


def bins(values: FloatArray) -> FloatArray:
    count = int(np.clip(2 * len(values) ** (1 / 3), 5, 50))
    return np.histogram_bin_edges(values, count, tuple(np.quantile(values, [0.001, 0.999])))


def _of_default_test(test: DefaultTest) -> Curves:
    slab, likelihood, (allowed, null) = test.slab, test.likelihood(), test.ranges
    pieces = [(test.to_line(lower), test.to_line(upper)) for lower, upper in allowed.pieces]
    places = [(likelihood.centre, likelihood.width), *slab.landmarks]

    def log_prior(x: FloatArray) -> FloatArray:
        return slab.log_density(x, *map(np.asarray, slab.parameters))

    def log_joint(x: FloatArray) -> FloatArray:
        columns = [np.full((len(x), 1), arg) for arg in likelihood.args]
        return log_prior(x) + likelihood.log_ratio(x, *columns)

    def density(log_f: Any, line: FloatArray) -> FloatArray:
        parts = [log_integral(log_f, lower=a, upper=b, landmarks=places) for a, b in pieces]
        inside = np.any([(a <= line) & (line <= b) for a, b in pieces], axis=0)
        log_mass = np.logaddexp.reduce([part.log_value for part in parts])
        return np.where(inside, np.exp(log_f(line[None])[0] - log_mass), 0)

    ends = (test.null, test.null) if null is None else null.pieces[0]
    marks = [test.to_line(end) for end in ends] + [end for piece in pieces for end in piece]
    line = _grid(places, np.array(marks, float))
    # Where prior and data conflict, the posterior's peak is near neither.
    peak = int(np.nanargmax(log_joint(line[None])))
    start, stop = line.take([peak - 4, peak + 4], mode="clip")
    line = np.union1d(line, np.linspace(start, stop, 301))
    # The slope is taken over a hair's breadth, so that crowded points cannot spoil it.
    step = 1e-6 * (1 + np.abs(line))
    slope = (test.from_line(line + step) - test.from_line(line - step)) / (2 * step)
    x = test.from_line(line)
    prior, posterior = ((x, density(log_f, line) / slope) for log_f in (log_prior, log_joint))
    return Curves(test.quantity, (float(ends[0]), float(ends[1])), prior, posterior, exact=True)


def _grid(places: list[tuple[Any, Any]], marks: FloatArray) -> FloatArray:
    """Fine about the likelihood's peak, the slab's bulk, and each side of the ``marks``."""
    (centre, width), *landmarks = ((float(at), float(by)) for at, by in places)
    marks = marks[np.isfinite(marks)]
    lower, upper = min(centre - 4.5 * width, *marks), max(centre + 4.5 * width, *marks)
    reach = WIDEST_VIEW * (upper - lower) / 2
    bulk = np.array([[at - 2.5 * by, at + 2.5 * by] for at, by in landmarks])
    lower = min(lower - width, max(bulk.min(), lower - reach))
    upper = max(upper + width, min(bulk.max(), upper + reach))
    steps = np.linspace(-6, 6, 161)
    near = [at + by * steps for at, by in [(centre, width), *landmarks]]
    sides = np.add.outer(marks, 1e-6 * width * np.array([-1, 0, 1])).ravel()
    line = np.unique(np.concatenate([np.linspace(lower, upper, 301), *near, sides]))
    return line[(lower <= line) & (line <= upper)]


def _of_model(evidence: Evidence, equations: Equations, idata: Any) -> list[Curves]:
    if len(equations.values) > MOST_EQUATIONS:
        raise LimitError(
            f"This null has {len(equations.values):,} equations, and the plot has room for "
            f"{MOST_EQUATIONS}. Use plot_compare."
        )
    model, rng = as_pymc_model(evidence.model), np.random.default_rng(0)
    density, settings = ModelDensity(model), evidence.settings
    potentials = {k: role for k, role in settings["potentials"].items() if k in model.named_vars}
    audit = Audit(model, Declarations(potentials, settings["normalized"], evidence.shared_improper))
    prior = RestrictedPrior(audit, density, list(equations.shapes), rng)
    drawn, log_weights = prior.draw(PRIOR_DRAWS, rng)
    if log_weights is None:
        raise InputError(
            f"The prior of '{equations.tested[0]}' cannot be drawn from. Use plot_compare."
        )
    points = audited_draws(density, idata, rng).points.reshape(-1, density.dim)
    quantities, posterior = Quantities(model), density.constrain(points)
    equations = as_reported(equations, quantities, posterior)

    def contrasts(values: Values) -> FloatArray:
        variables = (quantities.evaluate(name, values) for name in equations.shapes)
        return np.hstack([x.reshape(len(x), -1) for x in variables]) @ equations.slopes.T

    before, after = contrasts(drawn), contrasts(posterior)
    names = [e for k, shape in equations.shapes.items() for e in element_labels(model, k, shape)]
    weights = np.exp(log_weights - log_weights.max())
    return [
        _of_draws(_contrast(names, slopes), value, before[:, i], weights, after[:, i])
        for i, (slopes, value) in enumerate(zip(equations.slopes, equations.values, strict=True))
    ]


def _of_draws(
    quantity: str, null: float, prior: FloatArray, weights: FloatArray, posterior: FloatArray
) -> Curves:
    edges = bins(posterior)
    lower, upper = min(edges[0], null), max(edges[-1], null)
    bulk = np.quantile(prior, [0.02, 0.98], weights=weights, method="inverted_cdf")
    span = upper - lower
    lower -= np.clip(lower - bulk[0], span / 10, WIDEST_VIEW * span / 2)
    upper += np.clip(bulk[1] - upper, span / 10, WIDEST_VIEW * span / 2)
    # With an edge at the null, a prior that starts there does not spill over it.
    step = (upper - lower) / 50
    wide = null + step * np.arange((lower - null) // step, (upper - null) // step + 2)
    x, heights = histogram(prior, wide, weights)
    return Curves(
        quantity, (null, null), (x[1:-1], heights[1:-1]), histogram(posterior, edges), False
    )


def _contrast(names: list[str], slopes: FloatArray) -> str:
    terms = []
    for i in sorted(np.flatnonzero(slopes), key=lambda i: slopes[i] < 0):
        factor = "" if np.isclose(abs(slopes[i]), 1) else f"{abs(slopes[i]):.3g} "
        terms.append(f"{'+' if slopes[i] > 0 else '-'} {factor}{names[i]}")
    return " ".join(terms).removeprefix("+ ")
