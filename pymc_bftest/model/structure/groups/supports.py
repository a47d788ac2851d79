"""The range of values that a discrete variable's distribution allows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.batched.program import Traced, placeholder
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.dists import MIXTURES, Dist, read_dist
from pymc_bftest.model.structure.groups.dependence import TracedGraph

# Joint values of other discrete variables over which a bound that depends on them is searched.
MAX_PARENT_VALUES = 10**5


def supports_of(density: ModelDensity) -> dict[str, FloatArray]:
    """For each discrete variable, the least and the greatest value of each column, as two rows.

    They hold whatever the other variables are, and may be infinite.
    """
    found: dict[str, FloatArray] = {}
    for block in density.blocks:  # parents come first
        if block.discrete:
            lower, upper = density.in_values(_bounds(read_dist(block.rv), block.name))
            least = np.ceil(_extreme(density, block, lower, found, -1))
            greatest = np.floor(_extreme(density, block, upper, found, 1))
            found[block.name] = np.array([least, greatest])
    return found


def _bounds(dist: Dist, name: str) -> tuple[Any, Any]:
    if dist.family is None:
        raise UnsupportedModelError(
            f"'{name}' is a discrete variable whose possible values cannot be read from its "
            f"distribution ({dist.name}), so it cannot be summed out. Write it with one of PyMC's "
            "discrete distributions, or sum it out in the model, for example with pm.Mixture."
        )
    if dist.kind in MIXTURES:
        lowers, uppers = zip(*(_bounds(part, name) for part in dist.components), strict=True)
        return pt.min([pt.min(b) for b in lowers]), pt.max([pt.max(b) for b in uppers])
    if dist.kind in ("Truncated", "Censored"):
        lower, upper = _bounds(dist.components[0], name)
        return pt.clip(lower, *dist.bounds()), pt.clip(upper, *dist.bounds())
    return dist.bounds()


def _extreme(
    density: ModelDensity, block: Block, bound: Variable, known: Mapping[str, FloatArray], sign: int
) -> FloatArray:
    """The furthest that a bound goes in the direction of `sign`, for each column."""
    used = set(ancestors([bound]))
    parents = [other for other in density.blocks if other.value in used]
    given = {p.value: placeholder(np.zeros(p.shape, dtype=p.value.dtype)) for p in parents}
    value = TracedGraph([bound], given).values[bound]
    if not isinstance(value, Traced):
        values = np.asarray(value)[None]
    elif (joint := _joint_values(parents, known)) is not None:
        values = BatchedFunction([parent.value for parent in parents], [bound])(*joint)[0]
    else:
        return np.full(block.size, sign * np.inf)
    furthest = sign * (sign * values.astype(float)).max(axis=0)
    return np.broadcast_to(furthest, block.shape).ravel()


def _joint_values(parents: list[Block], known: Mapping[str, FloatArray]) -> list[FloatArray] | None:
    """Every joint value of discrete ``parents``; None if they are not all discrete, or too many."""
    if any(parent.name not in known for parent in parents):
        return None
    lower, upper = np.hstack([known[parent.name] for parent in parents])
    sizes = upper - lower + 1
    if len(sizes) > 16 or math.prod(sizes) > MAX_PARENT_VALUES:
        return None
    joint = lower + np.indices(tuple(sizes.astype(int))).reshape(len(sizes), -1).T
    parts = np.split(joint, np.cumsum([parent.size for parent in parents])[:-1], axis=1)
    return [part.reshape(-1, *parent.shape) for part, parent in zip(parts, parents, strict=True)]
