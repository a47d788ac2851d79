"""Names for the elements and the groups of a variable, as ArviZ prints them."""

import itertools

import pymc as pm

from pymc_bftest.distributions.reading import SpikeAndSlabVariable


def element_labels(model: pm.Model, name: str, shape: tuple[int, ...]) -> list[str]:
    dims = model.named_vars_to_dims.get(name) or (None,) * len(shape)
    axes = [model.coords.get(dim) or range(n) for dim, n in zip(dims, shape, strict=True)]
    cells = (", ".join(map(str, cell)) for cell in itertools.product(*axes))
    return [f"{name}[{cell}]" for cell in cells] if shape else [name]


def group_labels(model: pm.Model, variable: SpikeAndSlabVariable) -> list[str]:
    dim = f"{variable.name}_group"
    if model.named_vars_to_dims.get(variable.indicator.name) == (dim,):
        return [f"{variable.name}[{label}]" for label in model.coords[dim]]
    return element_labels(model, variable.name, variable.groups.shape)
