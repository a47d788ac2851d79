"""Which priors our step can sample, and which of them its kernel evaluates exactly.

The step proposes each element anew, on its own. That crosses a zero which lies at a value of one
element, but not one at a difference of two, and it finds no atom that it was not told of.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_bftest.audit.refusals import check_no_atoms, check_smooth
from pymc_bftest.distributions.nonlocal_ops import ExponentialMomentRV, InverseMomentRV, MomentRV
from pymc_bftest.distributions.reading import has_atom, has_two_sides, our_parts
from pymc_bftest.distributions.sampling import line
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.dims import has_dims
from pymc_bftest.model.dists import Dist, read_dist, untruncated
from pymc_bftest.model.families import family_of
from pymc_bftest.model.partitions import as_nonlocal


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
    dist = read_dist(base)
    location = dist.resolve(kernel.location) if kernel.location else dist.location
    scale = dist.resolve(kernel.scale) if kernel.scale else dist.scale
    rest = dist.resolve(kernel.shape), *dist.bounds()
    prior = KernelPrior(CODES[kernel.name], 0.0 if location is None else location, scale, *rest)
    if base is not rv:
        lower, upper = pt.maximum(prior.lower, lower), pt.minimum(prior.upper, upper)
        return prior._replace(lower=lower, upper=upper)
    return prior


def log_constant(rv: Tensor, dist: KernelPrior) -> tuple[Tensor, Tensor]:
    """A distance in scales, and the log density there. They fix the normalising constant."""
    loc, scale, _, lower, upper = (pt.cast(value, "float64") for value in dist[1:])
    # An uneven share of the range keeps clear of a nonlocal zero at its middle.
    margin = pt.minimum(scale, 0.37 * (upper - lower))
    point = pt.clip(loc + scale, lower + margin, upper - margin)
    point = pt.switch(pt.eq(point, loc), loc - margin / 2, point)
    return pt.abs(point - loc) / scale, pm.logp(rv, point, warn_rvs=False)


def check_wrappers(rv: Tensor) -> None:
    if has_atom(rv):
        raise UnsupportedModelError(
            f"'{rv.name}' has SpikeAndSlab.dist() inside its prior, where no sampler would find "
            'the atom. Write bft.SpikeAndSlab("name", slab=...), and build on that variable in a '
            "pm.Deterministic."
        )
    if as_nonlocal(rv) or not has_two_sides(rv):
        return
    dist = read_dist(rv)
    check_no_atoms(rv.name, dist)
    if has_dims(rv) or not all(map(_is_elementwise, dist.parts())):
        raise UnsupportedModelError(
            f"'{rv.name}' has a nonlocal prior inside its {dist.name}, where the sampler could not "
            "move between the two sides of the zero. Make it a variable of its own, and build on "
            'it in a pm.Deterministic: a random walk is bft.Moment("steps", shape=n).cumsum().'
        )
    check_smooth(rv.name, dist)


def _is_elementwise(dist: Dist) -> bool:
    if not our_parts(dist.rv) or as_nonlocal(dist.rv):
        return not dist.in_loop
    if dist.marginalised or dist.partial:
        return False
    if dist.formula is None:
        return dist.kind in ("Mixture", "Truncated")
    return all(isinstance(step.owner.op, Elemwise | DimShuffle) for step in dist.formula_steps())
