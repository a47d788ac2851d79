"""Normalising constants that PyMC's own densities lack or have wrong."""

from functools import cache
from math import inf, log, pi

import numpy as np
import pymc as pm
from scipy import sparse, special
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from pymc_bftest.arguments import FloatArray
from pymc_bftest.audit.exact_mass import log_interval_mass
from pymc_bftest.errors import ImproperPriorError, UnsupportedModelError
from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.compat import LKJ_IS_WRONG, lkj_log_constant
from pymc_bftest.model.dists import Dist, constant
from pymc_bftest.model.intervals import Intervals
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.results import Correction

_UPGRADE = "Upgrade to PyMC 6.4 or later"


def missing_constants(name: str, dist: Dist, intervals: Intervals) -> list[Correction]:
    found = []
    for part in dist.parts():
        corrections = []
        if part.kind == "CAR":
            corrections = _car(name, part)
        elif part.kind == "ICAR":
            corrections = _icar(name, part)
        elif part.kind in ("LKJCorr", "LKJCholeskyCov"):
            corrections = _lkj(name, part) + _standard_deviations(name, part, intervals)
        if corrections and part is not dist:
            raise UnsupportedModelError(
                f"'{name}' is built from a {part.name}, whose density in PyMC is not normalised, "
                f"and the constant cannot be restored there. Make the {part.name} a variable of "
                "its own."
            )
        found += corrections
    return found


def _fixed(name: str, dist: Dist, parameter: str, advice: str) -> FloatArray:
    value = constant(dist.values[parameter])
    if value is None:
        raise UnsupportedModelError(
            f"'{name}' ({dist.name}) has a random {parameter}, and PyMC's density lacks a factor "
            f"that depends on it, so the posterior is wrong too. {advice}."
        )
    return value


def _rows(dist: Dist) -> int:
    return int(np.prod(shape_of(dist.rv)[: -dist.rv.owner.op.ndim_supp]))


def _adjacency(name: str, dist: Dist) -> FloatArray:
    weights = _fixed(name, dist, "W", "Fix the adjacency matrix")
    return weights.reshape(weights.shape[-2:]).astype(float)


@cache
def _car_lacks_its_constant() -> bool:
    pair = pm.CAR.dist(mu=np.zeros(2), W=np.array([[0.0, 1.0], [1.0, 0.0]]), alpha=0.0, tau=1.0)
    [at_zero] = constant_values([pm.logp(pair, np.zeros(2))])
    return not np.allclose(at_zero, -log(2 * pi))


def _car(name: str, dist: Dist) -> list[Correction]:
    degrees = _adjacency(name, dist).sum(axis=0)
    if not (degrees > 0).all():
        raise ImproperPriorError(
            f"'{name}' is a CAR in which node {degrees.argmin()} has no neighbour, so its prior is "
            "improper. Give such nodes a Normal prior of their own."
        )
    if not _car_lacks_its_constant():
        return []
    factor = _rows(dist) * np.log(degrees / (2 * pi)).sum() / 2
    reason = "PyMC's CAR density leaves out 2 pi and the degrees of the nodes."
    return [Correction(variable=name, reason=reason, log_factor=float(factor))]


def _icar(name: str, dist: Dist) -> list[Correction]:
    sigma = _fixed(name, dist, "sigma", "Use sigma=1 and multiply the variable by the scale")
    adjacency = sparse.csc_array(_adjacency(name, dist))
    n = adjacency.shape[0]
    if csgraph.connected_components(adjacency, directed=False)[0] > 1:
        raise ImproperPriorError(
            f"'{name}' is an ICAR on a graph that is not connected, so its prior is improper. Give "
            "each connected part an ICAR of its own, and each lone node a Normal."
        )
    if dist.rv.type.ndim > 1:
        raise UnsupportedModelError(
            f"'{name}' is a batch of ICARs, which PyMC's density mixes up. Make each a variable."
        )
    # The non-zero eigenvalues of the Laplacian multiply to n times any of its cofactors.
    minor = sparse.csc_array(csgraph.laplacian(adjacency))[1:, 1:]
    log_cofactor = np.log(np.abs(splu(minor).U.diagonal())).sum()
    log_mass = (n - 1) / 2 * log(2 * pi * sigma.item() ** 2) - log_cofactor / 2 - log(n)
    reason = "PyMC's ICAR density has no constant on its pairwise term."
    return [Correction(variable=name, reason=reason, log_factor=float(-log_mass))]


def _lkj(name: str, dist: Dist) -> list[Correction]:
    if not LKJ_IS_WRONG:
        return []
    n, eta = (_fixed(name, dist, key, f"{_UPGRADE}, or fix {key}").item() for key in ("n", "eta"))
    if dist.kind == "LKJCorr" and n > 2:
        raise UnsupportedModelError(
            f"'{name}' is an LKJCorr of size {n}, whose density has the wrong shape in PyMC "
            f"{pm.__version__}. {_UPGRADE}, or use pm.LKJCholeskyCov."
        )
    k = np.arange(1, n)
    log_volume = np.sum(
        k / 2 * log(pi)
        + special.gammaln(eta + (n - 1 - k) / 2)
        - special.gammaln(eta + (n - 1) / 2)
    )
    [used] = constant_values([lkj_log_constant(float(eta), int(n))])
    reason = f"The LKJ normalising constant is wrong in PyMC {pm.__version__}."
    factor = -_rows(dist) * (log_volume + used)
    return [Correction(variable=name, reason=reason, log_factor=float(factor))]


def _standard_deviations(name: str, dist: Dist, intervals: Intervals) -> list[Correction]:
    if not dist.components or dist.improper or intervals.support(dist.components[0]).lower >= 0:
        return []
    log_mass = log_interval_mass(dist.components[0], 0.0, inf)
    if log_mass is None:
        raise UnsupportedModelError(
            f"'{name}' has an sd_dist that may allow negative standard deviations, whose mass is "
            "lost. Use a positive one, such as pm.HalfNormal.dist or pm.Exponential.dist."
        )
    reason = "Its sd_dist loses the mass of negative standard deviations."
    return [Correction(variable=name, reason=reason, log_factor=-log_mass)]
