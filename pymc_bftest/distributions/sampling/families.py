"""Reads a prior as one of the families that the kernel evaluates exactly."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from pymc_bftest.distributions.reading import untruncated
from pymc_bftest.distributions.sampling import line


class KernelPrior(NamedTuple):
    """Its fields are the first columns of the kernel's table of priors."""

    family: int
    loc: Any = 0.0
    scale: Any = 1.0
    shape: Any = 1.0
    lower: Any = -np.inf
    upper: Any = np.inf


#: By the name of the operation, from its parameters.
READERS: dict[str, Callable[..., KernelPrior]] = {
    "normal": lambda mu, sigma: KernelPrior(line.NORMAL, mu, sigma),
    "halfnormal": lambda loc, sigma: KernelPrior(line.NORMAL, loc, sigma, lower=loc),
    "truncated_normal": lambda mu, sigma, *bounds: KernelPrior(
        line.NORMAL, mu, sigma, 1.0, *bounds
    ),
    "t": lambda nu, mu, sigma: KernelPrior(line.STUDENT, mu, sigma, nu),
    "halfstudentt": lambda nu, sigma: KernelPrior(line.STUDENT, 0.0, sigma, nu, lower=0.0),
    "cauchy": lambda alpha, beta: KernelPrior(line.STUDENT, alpha, beta),
    "halfcauchy": lambda beta: KernelPrior(line.STUDENT, 0.0, beta, lower=0.0),
    "laplace": lambda mu, b: KernelPrior(line.LAPLACE, mu, b),
    "exponential": lambda scale: KernelPrior(line.LAPLACE, 0.0, scale, lower=0.0),
    "uniform": lambda lower, upper: KernelPrior(line.FLAT, lower, upper - lower, 1.0, lower, upper),
    "flat": lambda: KernelPrior(line.FLAT, scale=np.inf),
    "moment": lambda mu, sigma, order: KernelPrior(line.MOMENT, mu, sigma, order),
    "inverse_moment": lambda mu, sigma: KernelPrior(line.INVERSE_MOMENT, mu, sigma),
    "exponential_moment": lambda mu, sigma: KernelPrior(line.EXPONENTIAL_MOMENT, mu, sigma),
}


def read_dist(rv: Tensor) -> KernelPrior | None:
    base, lower, upper = untruncated(rv)
    op = base.owner.op
    # A CustomDist may carry any name.
    ours = type(op).__module__.startswith(("pytensor.", "pymc.distributions.cont", "pymc_bftest."))
    if not ours or getattr(op, "name", None) not in READERS:
        return None
    dist = READERS[op.name](*op.dist_params(base.owner))
    if base is rv:
        return dist
    return dist._replace(lower=pt.maximum(dist.lower, lower), upper=pt.minimum(dist.upper, upper))


def log_constant(rv: Tensor, dist: KernelPrior) -> tuple[Tensor, Tensor]:
    """A distance in scales, and the log density there. They fix the normalising constant."""
    loc, scale, _, lower, upper = (pt.cast(value, "float64") for value in dist[1:])
    # An uneven share of the range keeps clear of a nonlocal zero at its middle.
    margin = pt.minimum(scale, 0.37 * (upper - lower))
    point = pt.clip(loc + scale, lower + margin, upper - margin)
    point = pt.switch(pt.eq(point, loc), loc - margin / 2, point)
    return pt.abs(point - loc) / scale, pm.logp(rv, point, warn_rvs=False)
