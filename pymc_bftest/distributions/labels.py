"""Names for the elements and the groups of a variable, as ArviZ prints them."""

import itertools
from collections.abc import Sequence

import numpy as np
import pymc as pm

from pymc_bftest.arguments import IntArray
from pymc_bftest.distributions.reading import SpikeAndSlabVariable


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
