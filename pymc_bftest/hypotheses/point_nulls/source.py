"""What the result of `point_null` keeps of its null, and the curves that follow from it."""

from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.audit.prepare import audited_draws
from pymc_bftest.audit.restricted_prior import RestrictedPrior
from pymc_bftest.distributions.reading import element_labels
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.hypotheses.curves import Curves, curves_from_draws
from pymc_bftest.hypotheses.point_nulls.constraints import as_reported
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.null_model import Equations
from pymc_bftest.model.quantities import Quantities, Values
from pymc_bftest.results import BayesFactor, Evidence

CURVE_PRIOR_DRAWS = 2**16
MOST_EQUATIONS = 12


class PointNullSource(Equations):
    def curves(self, result: BayesFactor, idata: Any) -> list[Curves]:
        """Histograms of each equation's left side."""
        evidence = result.evidences[0]
        if idata is None and (idata := evidence.idata) is None:
            raise InputError(
                "This Bayes factor was computed without posterior draws, and the plot needs them. "
                "Run pm.sample() on the model, and pass what it returns as idata."
            )
        return _histograms(evidence, self, idata)


def _histograms(evidence: Evidence, equations: Equations, idata: Any) -> list[Curves]:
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
    drawn, log_weights = prior.draw(CURVE_PRIOR_DRAWS, rng)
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
        curves_from_draws(_as_text(names, slopes), value, before[:, i], weights, after[:, i])
        for i, (slopes, value) in enumerate(zip(equations.slopes, equations.values, strict=True))
    ]


def _as_text(names: list[str], slopes: FloatArray) -> str:
    terms = []
    for i in sorted(np.flatnonzero(slopes), key=lambda i: slopes[i] < 0):
        factor = "" if np.isclose(abs(slopes[i]), 1) else f"{abs(slopes[i]):.3g} "
        terms.append(f"{'+' if slopes[i] > 0 else '-'} {factor}{names[i]}")
    return " ".join(terms).removeprefix("+ ")
