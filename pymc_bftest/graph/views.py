"""New models over the same variables, so that the user's model is never changed."""

from collections.abc import Collection, Mapping, Sequence

import pymc as pm
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable


def empty_like(model: pm.Model) -> pm.Model:
    """A root model with the same name and coordinates, and with its bounds checks on."""
    view = pm.Model(name=model.name, model=None)
    view._coords, view._dim_lengths = dict(model.coords), dict(model.dim_lengths)
    return view


def with_transforms(model: pm.Model, transforms: Mapping[Variable, Transform]) -> pm.Model:
    """The whole model, with other transforms on some free variables."""
    view = _with_variables(model, model.basic_RVs, transforms)
    view.potentials.extend(model.potentials)
    view.deterministics.extend(model.deterministics)
    view.data_vars.extend(model.data_vars)
    view.named_vars.update(model.named_vars)
    view.named_vars_to_dims.update(model.named_vars_to_dims)
    return view


def prior_only(
    model: pm.Model, variables: Collection[Variable], log_weights: Sequence[Variable]
) -> pm.Model:
    """Some free variables, which must include their own ancestors, with new Potentials."""
    view = _with_variables(model, [rv for rv in model.free_RVs if rv in variables], {})
    view.named_vars.update({rv.name: rv for rv in view.free_RVs})
    view.potentials.extend(w.copy(name=f"log weight {i}") for i, w in enumerate(log_weights))
    return view


def _with_variables(
    model: pm.Model, variables: Sequence[Variable], transforms: Mapping[Variable, Transform]
) -> pm.Model:
    view = empty_like(model)
    free = set(model.free_RVs)
    for rv in variables:
        view.create_value_var(
            rv,
            default_transform=None,
            transform=transforms.get(rv, model.rvs_to_transforms[rv]),
            value_var=None if rv in transforms else model.rvs_to_values[rv],
        )
        (view.free_RVs if rv in free else view.observed_RVs).append(rv)
        if rv in free:
            view.rvs_to_initial_values[rv] = model.rvs_to_initial_values[rv]
    return view
