"""Finds the priors that cut a model's space into parts: by an atom, or by a nonlocal zero.

Each such prior is known by its row in `families`.
"""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable as Tensor

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model.dists import constant, is_literal, read_dist, untruncated
from pymc_bftest.model.families import family_of
from pymc_bftest.model.ops import is_a, operation_name
from pymc_bftest.model.shapes import shape_of


@dataclass(frozen=True, kw_only=True, eq=False)
class SpikeAndSlabVariable:
    """``variable = switch(indicator.ravel()[groups], slab, null)``."""

    name: str
    #: The output of that switch, of which the user's deterministic is a view.
    variable: Tensor
    #: Its two free variables. Excluded elements of ``slab`` follow their prior.
    indicator: Tensor
    slab: Tensor
    null: Tensor
    #: Each element's position in the flattened indicator.
    groups: IntArray
    #: Broadcasts to the indicator. None under a model prior.
    inclusion_prob: Tensor | None
    #: Under a model prior, the log probability of one pattern of each size.
    log_model_prior: FloatArray | None

    @property
    def n_groups(self) -> int:
        return int(self.groups.max(initial=-1)) + 1


@dataclass(frozen=True, kw_only=True, eq=False)
class NonlocalVariable:
    """A variable whose prior is nonlocal, perhaps truncated. Slabs count."""

    name: str
    rv: Tensor
    #: Each broadcasts to ``rv``. ``order`` is None unless the prior is a normal times a power.
    centre: Tensor
    order: Tensor | None
    #: False if constant bounds keep every element on one side of its centre.
    two_sided: bool


def atoms_of(model: pm.Model) -> list[SpikeAndSlabVariable]:
    """Those whose indicator and slab are both still free, in the model's order."""
    found: dict[Tensor, SpikeAndSlabVariable] = {}
    indicators = set(filter(is_indicator, model.free_RVs))
    for variable in model.deterministics if indicators else ():
        node = variable.owner
        while node is not None and is_a(node.op, "ViewOp"):
            node = node.inputs[0].owner
        if node is None or operation_name(node.op) != "Switch":
            continue
        included, slab, _ = node.inputs
        free = (rv for rv in ancestors([included], model.free_RVs) if rv in model.free_RVs)
        if (indicator := next(free, None)) in indicators - found.keys() and slab in model.free_RVs:
            found[indicator] = _read_atom(variable.name, node.outputs[0], indicator)
    return list(found.values())


def _read_atom(name: str, variable: Tensor, indicator: Tensor) -> SpikeAndSlabVariable:
    included, slab, null = variable.owner.inputs
    shape, dist = shape_of(indicator), read_dist(indicator)
    groups = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if included is not indicator:
        groups = constant(included.owner.inputs[1])
    assert dist.family and dist.family.inclusion_prior
    inclusion_prob, log_model_prior = dist.family.inclusion_prior(**dist.values)
    return SpikeAndSlabVariable(
        name=name,
        variable=variable,
        indicator=indicator,
        slab=slab,
        null=null,
        groups=np.asarray(groups, dtype=np.intp),
        inclusion_prob=inclusion_prob,
        log_model_prior=log_model_prior,
    )


def is_indicator(rv: Tensor) -> bool:
    family = family_of(rv.owner.op)
    return family is not None and family.inclusion_prior is not None


def zeros_of(model: pm.Model) -> list[NonlocalVariable]:
    """The two-sided ones, in the model's order, less mixtures with a nonlocal component."""
    return [found for rv in model.free_RVs if (found := as_nonlocal(rv)) and found.two_sided]


def as_nonlocal(rv: Tensor) -> NonlocalVariable | None:
    """Read one random variable or ``.dist()``."""
    base, lower, upper = untruncated(rv)
    family = family_of(base.owner.op)
    if family is None or not family.is_nonlocal:
        return None
    dist = read_dist(base)
    return NonlocalVariable(
        name=rv.name,
        rv=rv,
        centre=dist.location,
        order=dist.values.get(family.order),
        two_sided=not (_always(lower >= dist.location) or _always(upper <= dist.location)),
    )


def _always(condition: Tensor) -> bool:
    return is_literal(condition) and bool(constant(condition).all())
