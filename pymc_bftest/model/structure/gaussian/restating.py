"""Sums of squares for the Gaussian distributions whose densities PyMC writes as x' Q x."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.ops import class_name


def restated_terms(density: ModelDensity) -> dict[str, TensorVariable]:
    """Other graphs for some of ``density.terms``, with the same sums."""
    model, graphs = density.model, {}
    for rv in model.basic_RVs:
        rule = RULES.get(class_name(rv.owner.op))
        if rule is None or model.rvs_to_transforms.get(rv) is not None:
            continue
        mean, *others = rv.owner.op.dist_params(rv.owner)
        deviation = model.rvs_to_values[rv] - mean
        if (squares := rule(model, deviation, *others)) is not None:
            graphs[rv.name] = _peak(rv, deviation) - squares / 2
    return (
        dict(zip(graphs, density.in_values(list(graphs.values())), strict=True)) if graphs else {}
    )


def _peak(rv: Variable, deviation: TensorVariable) -> TensorVariable:
    """PyMC's own density at the mean, so that its constants and checks carry over."""
    rng, size, mean, *others = rv.owner.inputs
    centred = rv.owner.op.make_node(rng, size, pt.zeros_like(mean), *others).outputs[rv.index]
    return pm.logp(centred, pt.zeros_like(deviation)).sum()


def _by_precision(model: pm.Model, deviation: Any, cov: Any) -> Any:
    if not cov.owner or class_name(getattr(cov.owner.op, "core_op", None)) != "MatrixInverse":
        return None
    return pt.sqr(deviation[..., None, :] @ pt.linalg.cholesky(cov.owner.inputs[0])).sum()


def _matrix_normal(model: pm.Model, deviation: Any, rows: Any, columns: Any) -> Any:
    return pt.sqr(_whiten(columns, _whiten(rows, deviation).mT)).sum()


def _kronecker(model: pm.Model, deviation: Any, sigma: Any, *factors: Any) -> Any:
    cov = reduce(pt.linalg.kron, factors)
    lower = pt.linalg.cholesky(cov + sigma**2 * pt.eye(cov.shape[-1]))
    return pt.sqr(_whiten(lower, deviation[..., None])).sum()


def _conditional_autoregression(
    model: pm.Model, deviation: Any, weights: Any, alpha: Any, tau: Any, _: Any
) -> Any:
    """An edge adds x² + y² - 2 alpha x y, which is a mixture of (x - y)² and (x + y)²."""
    if deviation.ndim != 1 or not set(model.free_RVs).isdisjoint(ancestors([weights])):
        return None
    matrix = constant_values([weights])[0]
    first, second = matrix.nonzero()
    x, y = deviation[first], deviation[second]
    halves = np.asarray(matrix[first, second]).ravel() / 2  # each edge is listed twice
    return tau * (halves * ((1 + alpha) * (x - y) ** 2 + (1 - alpha) * (x + y) ** 2)).sum() / 2


def _whiten(lower: Any, columns: Any) -> Any:
    return pt.linalg.solve_triangular(lower, columns, lower=True, b_ndim=2)


#: By class name of the operation: the sum of squares, or None to leave the term as it is.
RULES: dict[str, Callable[..., Any]] = {
    "MvNormalRV": _by_precision,
    "MatrixNormalRV": _matrix_normal,
    "KroneckerNormalRV": _kronecker,
    "CARRV": _conditional_autoregression,
}
