"""Turns what a user passes as a model into a whole PyMC model in plain tensors."""

from typing import Any

import pymc as pm

from pymc_bftest.errors import InputError, UnsupportedModelError
from pymc_bftest.model import bambi
from pymc_bftest.model.compat import is_pymc_model
from pymc_bftest.model.dims import Lowering, has_dims
from pymc_bftest.model.editing import with_transforms


def is_model(thing: object) -> bool:
    return is_pymc_model(thing) or bambi.is_bambi_model(thing)


def as_pymc_model(model: Any) -> pm.Model:
    """A whole PyMC model in plain tensors, from a PyMC or Bambi model or, for None, the context."""
    if model is None and (model := pm.Model.get_context(error_if_none=False)) is None:
        raise InputError("There is no model. Pass it as model=, or call this inside `with model:`.")
    if bambi.is_bambi_model(model):
        return bambi.pymc_model_of(model)
    if not is_pymc_model(model):
        raise InputError(f"model must be a PyMC or Bambi model, not a {type(model).__name__}.")
    if model.parent is not None:
        raise UnsupportedModelError(
            f"The model {model.name!r} is nested in another, and its density leaves out the rest. "
            "Pass the outermost one, model.root. For an independent model, create it outside any "
            "`with model:` block."
        )
    if any(map(has_dims, model.named_vars.values())):
        return Lowering(model).model
    return (
        model if isinstance(model, pm.Model) and model.check_bounds else with_transforms(model, {})
    )
