"""Reads a model's observed data, and puts other data in their place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.editing import with_transforms
from pymc_bftest.model.ops import is_a

type Data = dict[str, NDArray[Any]]


def observed_data(model: pm.Model) -> Data:
    values = constant_values([model.rvs_to_values[rv] for rv in model.observed_RVs])
    return {rv.name: np.asarray(x) for rv, x in zip(model.observed_RVs, values, strict=True)}


def observing(model: pm.Model, data: Data) -> pm.Model:
    """The same model of other data, which `refill` can change without building anything."""
    view = with_transforms(model, {})
    for rv in view.observed_RVs:
        array = np.asarray(data[rv.name], rv.type.dtype)
        view.values_to_rvs.pop(view.rvs_to_values[rv], None)
        shared = pytensor.shared(array, f"{rv.name} (observed)", shape=array.shape)
        view.rvs_to_values[rv] = shared
        view.values_to_rvs[shared] = rv
    return view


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
        if reused := data & _values_behind([*model.basic_RVs, *model.potentials]):
            raise UnsupportedModelError(
                f"The data '{reused.pop().name}' of '{rv.name}' are also used elsewhere in the "
                "model, which simulated data would not reach. Write a lag with pm.AR, or give "
                "functions that simulate and test."
            )


def _values_behind(graphs: Sequence[Variable]) -> set[Variable]:
    """The ancestors that matter for more than their shape."""
    shapes = [v for v in ancestors(graphs) if v.owner and is_a(v.owner.op, "Shape", "Shape_i")]
    return set(ancestors(graphs, blockers=shapes))
