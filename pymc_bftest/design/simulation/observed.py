"""Reads a model's observed data, and puts other data in their place."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors, walk

from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.dists import value_inputs
from pymc_bftest.model.editing import with_transforms

type Data = dict[str, NDArray[Any]]


def observed_data(model: pm.Model) -> Data:
    values = constant_values([model.rvs_to_values[rv] for rv in model.observed_RVs])
    return {rv.name: np.asarray(x) for rv, x in zip(model.observed_RVs, values, strict=True)}


def observing(model: pm.Model, data: Data) -> pm.Model:
    """The same model of other data, which `refill` can change without building anything."""
    arrays = {rv: np.asarray(data[rv.name], rv.type.dtype) for rv in model.observed_RVs}
    values = {
        rv: pytensor.shared(x, f"{rv.name} (observed)", shape=x.shape) for rv, x in arrays.items()
    }
    return with_transforms(model, {}, values)


def refill(view: pm.Model, data: Data) -> None:
    for rv in view.observed_RVs:
        view.rvs_to_values[rv].set_value(np.asarray(data[rv.name], rv.type.dtype))


def require_plain_data(audit: Audit) -> None:
    """All the data must be in observed variables, and nowhere else in the model."""
    model = audit.model
    hidden = [p.name for p in model.potentials if p not in audit.prior_potentials]
    if hidden or not model.observed_RVs:
        cause = f"The Potential '{hidden[0]}' holds data" if hidden else "Nothing is observed"
        raise UnsupportedModelError(
            f"{cause}, so there is no way to put simulated data in. Write the likelihood as an "
            "observed variable; zeros of the right shape will do as its data."
        )
    for rv in model.observed_RVs:
        if audit.dists[rv].partial:
            raise UnsupportedModelError(
                f"'{rv.name}' has missing values. Give it complete data of the planned size; "
                "they are replaced anyway."
            )
        data = set(ancestors([model.rvs_to_values[rv]])) & set(model.data_vars)
        if reused := data & set(walk([*model.basic_RVs, *model.potentials], value_inputs)):
            raise UnsupportedModelError(
                f"The data '{reused.pop().name}' of '{rv.name}' are also used elsewhere in the "
                "model, which simulated data would not reach. Write a lag with pm.AR, or give "
                "functions that simulate and test."
            )
