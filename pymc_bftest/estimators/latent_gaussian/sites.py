"""A Gaussian in place of each element of the likelihood.

It matches the likelihood's mean slope and curvature over the predictor's posterior, and not those
at its mode. That is the variational Gaussian approximation (Opper and Archambeau, 2009). Unlike
Laplace's, it leaves no linear or quadratic term in the log weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.latent_gaussian.field import Field
from pymc_bftest.numerics.machine import chunks

NODES, _WEIGHTS = hermegauss(4)
#: Maps values at the nodes to the means of the function and of its derivatives.
_TO_MEANS = hermevander(NODES, 2).T * _WEIGHTS / _WEIGHTS.sum()
#: A site's curvature is at least this times its squared slope, which bounds its pseudo-datum.
LEAST_CURVATURE = 1e-6


@dataclass(frozen=True)
class Marginals:
    """A normal distribution for each predictor, as arrays of shape (predictors, points or 1)."""

    mean: FloatArray
    sd: FloatArray


@dataclass(frozen=True)
class Sites:
    """Pseudo-data for the predictors, with the square roots of their precisions."""

    data: FloatArray
    roots: FloatArray

    def squares(self, predictors: FloatArray) -> FloatArray:
        residuals = self.roots * (predictors - self.data)
        return np.einsum("ij,ij->j", residuals, residuals)


def expected_likelihood(field: Field, points: FloatArray, around: Marginals) -> FloatArray:
    values, rest = _at_nodes(field, points, around)
    return _TO_MEANS[0] @ values.sum(axis=1) + rest


def matched_sites(
    field: Field, points: FloatArray, around: Marginals, *, cautious: bool = False
) -> Sites:
    """``cautious`` gives short steps where the likelihood is convex, as in a Student t's tail."""
    slope, bend = np.tensordot(_TO_MEANS[1:], _at_nodes(field, points, around)[0], 1)
    least = np.where(bend < 0, LEAST_CURVATURE, 1.0) if cautious else LEAST_CURVATURE
    curvature = np.maximum(-bend, least * slope**2 + 1e-30)
    return Sites(around.mean + around.sd * slope / curvature, np.sqrt(curvature) / around.sd)


def likelihood_at(field: Field, point: FloatArray, predictors: FloatArray) -> FloatArray:
    """Each predictor's log likelihood at several values (columns), for one point."""
    values = np.empty(predictors.shape)
    for part in chunks(predictors.shape[1], len(predictors)):
        points = np.tile(point, (part.stop - part.start, 1))
        values[:, part] = field.likelihood(points, predictors[:, part])[0]
    return values


def _at_nodes(field: Field, points: FloatArray, around: Marginals) -> tuple[FloatArray, Any]:
    values = np.empty((len(NODES), field.n_predictors, len(points)))
    for node, value in zip(NODES, values, strict=True):
        predictors = np.broadcast_to(around.mean + node * around.sd, value.shape)
        value[...], rest = field.likelihood(points, predictors)
    return values, rest
