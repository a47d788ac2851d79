"""Sums of squares for the Gaussian distributions whose densities PyMC writes as x' Q x."""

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
from pymc_bftest.model.families import family_of
from pymc_bftest.model.ops import core_op, is_a


def restated_terms(density: ModelDensity) -> dict[str, TensorVariable]:
    """Other graphs for some of ``density.terms``, with the same sums."""
    model, graphs = density.model, {}
    for rv in model.basic_RVs:
        family = family_of(rv.owner.op)
        if family and model.rvs_to_transforms.get(rv) is None:
            value = model.rvs_to_values[rv]
            if (squares := _squares(model, family.name, value, rv.owner.inputs[2:])) is not None:
                graphs[rv.name] = _log_density_at_mean(rv, value) - squares / 2
    restated = density.in_values(list(graphs.values())) if graphs else []
    return dict(zip(graphs, restated, strict=True))


def _log_density_at_mean(rv: Variable, value: TensorVariable) -> TensorVariable:
    """PyMC's own, so that its constants and checks carry over."""
    rng, size, mean, *others = rv.owner.inputs
    centred = rv.owner.op.make_node(rng, size, pt.zeros_like(mean), *others).outputs[rv.index]
    return pm.logp(centred, pt.zeros_like(value - mean)).sum()


def _squares(model: pm.Model, family: Any, value: Any, parameters: list[Any]) -> Any:
    """x' Q x as a sum of squares, or None to leave the term as it is."""
    match family, *parameters:
        case "MvNormal", mean, cov if cov.owner and is_a(core_op(cov.owner.op), "MatrixInverse"):
            root = pt.linalg.cholesky(cov.owner.inputs[0])
            return pt.sqr((value - mean)[..., None, :] @ root).sum()
        case "MatrixNormal", mean, rows, columns:
            return pt.sqr(_whiten(columns, _whiten(rows, value - mean).mT)).sum()
        case "KroneckerNormal", mean, sigma, *factors:
            cov = reduce(pt.linalg.kron, factors)
            lower = pt.linalg.cholesky(cov + sigma**2 * pt.eye(cov.shape[-1]))
            return pt.sqr(_whiten(lower, (value - mean)[..., None])).sum()
        case "CAR", mean, weights, alpha, tau, _ if (value - mean).ndim == 1:
            if set(model.free_RVs).isdisjoint(ancestors([weights])):
                return tau * _over_edges(value - mean, constant_values([weights])[0], alpha)
    return None


def _over_edges(deviation: Any, weights: Any, alpha: Any) -> Any:
    """An edge adds x² + y² - 2 alpha x y, which is a mixture of (x - y)² and (x + y)²."""
    first, second = weights.nonzero()
    x, y = deviation[first], deviation[second]
    halves = np.asarray(weights[first, second]).ravel() / 2  # each edge is listed twice
    return (halves * ((1 + alpha) * (x - y) ** 2 + (1 - alpha) * (x + y) ** 2)).sum() / 2


def _whiten(lower: Any, columns: Any) -> Any:
    return pt.linalg.solve_triangular(lower, columns, lower=True, b_ndim=2)
