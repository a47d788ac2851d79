"""Reads a prior as one of the families that the kernel evaluates exactly."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from pymc_bftest.distributions.nonlocal_ops import ExponentialMomentRV, InverseMomentRV, MomentRV
from pymc_bftest.distributions.sampling import line
from pymc_bftest.model import dists
from pymc_bftest.model.dists import untruncated
from pymc_bftest.model.families import family_of


class KernelPrior(NamedTuple):
    """Its fields are the first columns of the kernel's table of priors."""

    family: int
    loc: Any = 0.0
    scale: Any = 1.0
    shape: Any = 1.0
    lower: Any = -np.inf
    upper: Any = np.inf


#: The code in `line` of each kernel in the table of families.
CODES = {
    "flat": line.FLAT,
    "normal": line.NORMAL,
    "student": line.STUDENT,
    "laplace": line.LAPLACE,
    MomentRV.name: line.MOMENT,
    InverseMomentRV.name: line.INVERSE_MOMENT,
    ExponentialMomentRV.name: line.EXPONENTIAL_MOMENT,
}


def kernel_prior(rv: Tensor) -> KernelPrior | None:
    """None if the kernel cannot evaluate the variable's prior."""
    base, lower, upper = untruncated(rv)
    family = family_of(base.owner.op)
    if family is None or (kernel := family.kernel) is None:
        return None
    dist = dists.read_dist(base)
    location = dist.resolve(kernel.location) if kernel.location else dist.location
    scale = dist.resolve(kernel.scale) if kernel.scale else dist.scale
    rest = dist.resolve(kernel.shape), *dist.bounds()
    prior = KernelPrior(CODES[kernel.name], 0.0 if location is None else location, scale, *rest)
    if base is not rv:
        lower, upper = pt.maximum(prior.lower, lower), pt.minimum(prior.upper, upper)
        return prior._replace(lower=lower, upper=upper)
    return prior


read_dist = kernel_prior


def log_constant(rv: Tensor, dist: KernelPrior) -> tuple[Tensor, Tensor]:
    """A distance in scales, and the log density there. They fix the normalising constant."""
    loc, scale, _, lower, upper = (pt.cast(value, "float64") for value in dist[1:])
    # An uneven share of the range keeps clear of a nonlocal zero at its middle.
    margin = pt.minimum(scale, 0.37 * (upper - lower))
    point = pt.clip(loc + scale, lower + margin, upper - margin)
    point = pt.switch(pt.eq(point, loc), loc - margin / 2, point)
    return pt.abs(point - loc) / scale, pm.logp(rv, point, warn_rvs=False)
