"""The non-centred form of variables whose scale is learned, as a change of transform.

Centred, their density grows without bound as the scale shrinks, so it has no mode to find.
"""

from collections.abc import Iterable
from typing import Any

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.editing import with_transforms

#: By op name, the place of the location among the parameters. The scale follows it.
LOCATION = {
    **dict.fromkeys(["normal", "cauchy", "laplace", "logistic"], 0),
    **dict.fromkeys(["moment", "inverse_moment", "exponential_moment"], 0),
    "t": 1,
}


class Uncentred(Transform):
    name = "uncentred"
    ndim_supp = 0

    def __init__(self, rv: Variable) -> None:
        self._places = [rv.owner.inputs.index(parameter) for parameter in _location_and_scale(rv)]

    def forward(self, value: Any, *inputs: Any) -> Any:
        location, scale = (inputs[i] for i in self._places)
        return (value - location) / scale

    def backward(self, value: Any, *inputs: Any) -> Any:
        location, scale = (inputs[i] for i in self._places)
        return location + scale * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(inputs[self._places[1]]) + pt.zeros_like(value)


def with_learned_scale(density: ModelDensity, rvs: Iterable[Variable]) -> list[Variable]:
    return [
        rv
        for rv in rvs
        if getattr(rv.owner.op, "name", None) in LOCATION
        and density.model.rvs_to_transforms[rv] is None
        and density.parents_of(_location_and_scale(rv)[1:])
    ]


def uncentred(density: ModelDensity, rvs: Iterable[Variable]) -> ModelDensity:
    return ModelDensity(with_transforms(density.model, {rv: Uncentred(rv) for rv in rvs}))


def _location_and_scale(rv: Variable) -> list[Variable]:
    first = LOCATION[rv.owner.op.name]
    return list(rv.owner.op.dist_params(rv.owner))[first : first + 2]
