"""The range of values that a discrete variable's distribution allows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
from pymc_bftest.model.ops import known_bases
from pymc_bftest.model.structure.groups.dependence import TracedGraph

# Joint values of other discrete variables over which a bound that depends on them is searched.
MAX_SEARCH = 10**5

# From a distribution's parameters to expressions for its least and greatest value.
_BOUNDS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "CategoricalRV": lambda p: (0, p.shape[-1] - 1),
    "DiscreteUniformRV": lambda lower, upper: (lower, upper),
    "BinomialRV": lambda n, p: (0, n),
    "BetaBinomialRV": lambda n, alpha, beta: (0, n),
    "HyperGeometricRV": lambda good, bad, n: (0, pt.minimum(good, n)),
    "MultinomialRV": lambda n, p: (0, n[..., None]),
    "DirichletMultinomialRV": lambda n, a: (0, n[..., None]),
    "DiracDeltaRV": lambda c: (c, c),
}
_FIXED_BOUNDS = {
    "BernoulliRV": (0, 1),
    "PoissonRV": (0, np.inf),
    "NegBinomialRV": (0, np.inf),
    "DiscreteWeibullRV": (0, np.inf),
    "GeometricRV": (1, np.inf),
}


@dataclass(frozen=True)
class Support:
    """Bounds on each column of a block, whatever the other variables are. Some may be infinite."""

    lower: FloatArray
    upper: FloatArray


def supports_of(density: ModelDensity) -> dict[str, Support]:
    """The support of each discrete variable, from its distribution."""
    found: dict[str, Support] = {}
    for block in density.blocks:  # parents come first
        if block.discrete:
            bounds = density.in_values(_bounds(block.rv, block.name))
            lower, upper = (
                _extreme(density, block, bound, found, sign)
                for bound, sign in zip(bounds, (-1, 1), strict=True)
            )
            found[block.name] = Support(np.ceil(lower), np.floor(upper))
    return found


def _bounds(rv: Variable, name: str) -> tuple[Any, Any]:
    op, inputs = rv.owner.op, rv.owner.inputs
    names = known_bases(op)
    if fixed := next((_FIXED_BOUNDS[kind] for kind in names if kind in _FIXED_BOUNDS), None):
        return fixed
    if known := next((_BOUNDS[kind] for kind in names if kind in _BOUNDS), None):
        return known(*op.dist_params(rv.owner))
    if {"DimShuffle", "SpecifyShape", "Alloc"}.intersection(names):
        return _bounds(inputs[0], name)
    if "TruncatedRV" in names:
        base = op.base_rv_op.make_node(*inputs[:-2]).default_output()
        lower, upper = _bounds(base, name)
        return pt.maximum(lower, inputs[-2]), pt.minimum(upper, inputs[-1])
    if "CensoredRV" in names:
        lower, upper = (pt.clip(bound, *inputs[1:3]) for bound in _bounds(inputs[0], name))
        return lower, upper
    if "DiscreteMarkovChainRV" in names:
        return 0, inputs[0].shape[-1] - 1
    if {"MixtureRV", "_BaseMixtureRV"}.intersection(names):
        lowers, uppers = zip(*(_bounds(component, name) for component in inputs[2:]), strict=True)
        return pt.min([pt.min(b) for b in lowers]), pt.max([pt.max(b) for b in uppers])
    raise UnsupportedModelError(
        f"'{name}' is a discrete variable whose possible values cannot be read from its "
        f"distribution ({names[0]}), so it cannot be summed out. Write it with one of PyMC's "
        "discrete distributions, or sum it out in the model, for example with pm.Mixture."
    )


def _extreme(
    density: ModelDensity, block: Block, bound: Variable, known: Mapping[str, Support], sign: int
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


def _joint_values(parents: list[Block], known: Mapping[str, Support]) -> list[FloatArray] | None:
    if any(parent.name not in known for parent in parents):
        return None
    lower = np.concatenate([known[parent.name].lower for parent in parents])
    sizes = np.concatenate([known[parent.name].upper for parent in parents]) - lower + 1
    if len(sizes) > 16 or math.prod(sizes) > MAX_SEARCH:
        return None
    joint = lower + np.indices(tuple(sizes.astype(int))).reshape(len(sizes), -1).T
    parts = np.split(joint, np.cumsum([parent.size for parent in parents])[:-1], axis=1)
    return [part.reshape(-1, *parent.shape) for part, parent in zip(parts, parents, strict=True)]
