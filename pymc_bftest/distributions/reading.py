"""Finds the variables whose prior is built from one of ours, and so needs our step method."""

import itertools
from collections.abc import Sequence

import numpy as np
import pymc as pm
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_bftest.arguments import IntArray
from pymc_bftest.model.compat import is_marked
from pymc_bftest.model.dists import MIXTURES, is_random, random_parents, read_dist, untruncated
from pymc_bftest.model.families import family_of, is_registered
from pymc_bftest.model.ops import SHAPES, is_a
from pymc_bftest.model.partitions import SpikeAndSlabVariable, as_nonlocal, atoms_of, is_indicator

#: Marks on a slab, and on the comparison of a value with the null that each of our densities makes.
SLAB, NULL_TEST = "is_slab", "is_null_test"


def our_parts(rv: Tensor) -> list[Tensor]:
    """The distributions of ours that a variable is or is built from, whatever wraps them."""

    def is_ours(part: Tensor) -> bool:
        family = family_of(op := untruncated(part)[0].owner.op)
        return family is not None and is_registered(op) and (family.has_atoms or family.is_nonlocal)

    def is_other_variable(part: Tensor) -> bool:
        return part not in own and bool(part.name) and is_random(part)

    def inside(part: Tensor) -> list[Tensor]:
        node = part.owner
        if not is_draw(part) or is_ours(part) or isinstance(node.op, RandomVariable):
            return []
        if isinstance(node.op, TruncatedRV):
            return [untruncated(part)[0]]
        if isinstance(node.op, HasInnerGraph):
            inner = node.op.inner_outputs
            own.update(ancestors(inner))  # names in there are not the model's
            return [*node.inputs, *([inner[part.index]] if is_dist(part) else inner)]
        return node.inputs

    def is_draw(part: Tensor) -> bool:
        if part.owner is None or isinstance(part.type, RandomType) or is_other_variable(part):
            return False
        return not is_a(part.owner.op, *SHAPES)

    def is_dist(part: Tensor) -> bool:
        return isinstance(part.owner.op, SymbolicRandomVariable)

    # The missing part of an imputed variable has the whole, under its name, as an input.
    own = {rv, *(rv.owner.inputs[:1] if is_a(rv.owner.op, "PartialObservedRV") else ())}
    return [part for part in walk([rv], inside) if is_draw(part) and is_ours(part)]


def has_atom(rv: Tensor) -> bool:
    return is_indicator(rv) or not all(map(as_nonlocal, our_parts(rv)))


def has_two_sides(rv: Tensor) -> bool:
    """Whether a nonlocal zero may split the variable's prior."""
    sides = [found.two_sided for part in our_parts(rv) if (found := as_nonlocal(part))]
    if not sides or any(sides):
        return any(sides)
    # Another component may lie on the other side.
    return any(part.kind in MIXTURES for part in read_dist(rv).parts())


def needs_our_step(rv: Tensor) -> bool:
    return is_marked(rv, SLAB) or has_atom(rv) or has_two_sides(rv)


def variables_of_our_step(model: pm.Model) -> list[Tensor]:
    # A copy of a model, such as a frozen one, may have rebuilt its slabs without their marks.
    slabs = {variable.slab for variable in atoms_of(model)}
    return [rv for rv in model.free_RVs if rv in slabs or needs_our_step(rv)]


def hidden_behind(model: pm.Model, value: Tensor) -> list[Tensor]:
    """The variables of a ``value`` that has a density of ours, if none has it as its prior."""
    above = set(ancestors([value]))
    behind = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in above]
    return [] if any(is_indicator(rv) or our_parts(rv) for rv in behind) else behind


def nonlocal_by_potentials(model: pm.Model) -> list[Tensor]:
    """The variables at which a Potential takes a density of ours, less those that our step has."""
    tests = [v for v in ancestors(model.potentials) if is_marked(v, NULL_TEST)]
    behind = random_parents([test.owner.inputs[0] for test in tests])
    return [rv for rv in behind if rv in model.free_RVs and not needs_our_step(rv)]


def lone_indicators(model: pm.Model) -> list[Tensor]:
    """Indicators that ``pm.do`` or ``pm.observe`` has parted from their slab: plain binaries."""
    paired = {variable.indicator for variable in atoms_of(model)}
    return [rv for rv in model.free_RVs if is_indicator(rv) and rv not in paired]


def element_labels(model: pm.Model, name: str, shape: tuple[int, ...]) -> list[str]:
    dims = model.named_vars_to_dims.get(name) or (None,) * len(shape)
    axes = [model.coords.get(dim) or range(n) for dim, n in zip(dims, shape, strict=True)]
    cells = (", ".join(map(str, cell)) for cell in itertools.product(*axes))
    return [f"{name}[{cell}]" for cell in cells] if shape else [name]


def variable_labels(model: pm.Model, variables: Sequence[SpikeAndSlabVariable]) -> list[str]:
    return [label for v in variables for label in element_labels(model, v.name, v.groups.shape)]


def group_labels(model: pm.Model, variables: Sequence[SpikeAndSlabVariable]) -> list[str]:
    labels = []
    for variable in variables:
        dim = f"{variable.name}_group"
        if model.named_vars_to_dims.get(variable.indicator.name) == (dim,):
            labels += [f"{variable.name}[{label}]" for label in model.coords[dim]]
        else:
            labels += variable_labels(model, [variable])
    return labels


def group_numbers(variables: Sequence[SpikeAndSlabVariable]) -> IntArray:
    """Each element's group, with the groups of all the variables numbered in turn."""
    firsts = np.cumsum([0, *(variable.n_groups for variable in variables[:-1])])
    return np.concatenate([v.groups.ravel() + n for v, n in zip(variables, firsts, strict=True)])
