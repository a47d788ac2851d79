"""The same model in other coordinates, by a change of some variables' transforms."""

from collections.abc import Iterable
from typing import Any

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pymc_bftest.arguments import FloatArray
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.editing import with_transforms


class NonCentred(Transform):
    """Standardises a variable by its own location and scale."""

    name = "noncentred"
    ndim_supp = 0

    def __init__(self, rv: Variable) -> None:
        dist = read_dist(rv)
        self._places = [rv.owner.inputs.index(each) for each in (dist.location, dist.scale)]

    def forward(self, value: Any, *inputs: Any) -> Any:
        location, scale = (inputs[i] for i in self._places)
        return (value - location) / scale

    def backward(self, value: Any, *inputs: Any) -> Any:
        location, scale = (inputs[i] for i in self._places)
        return location + scale * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(inputs[self._places[1]]) + pt.zeros_like(value)


def non_centred(density: ModelDensity, rvs: Iterable[Variable]) -> ModelDensity | None:
    """With those of ``rvs`` non-centred whose scale is learned; None if there are none.

    Centred, their density grows without bound as the scale shrinks, so it has no mode.
    """
    transforms = {
        rv: NonCentred(rv)
        for rv in rvs
        if (dist := read_dist(rv)).location is not None
        and density.model.rvs_to_transforms[rv] is None
        and density.parents_of([dist.scale])
    }
    return ModelDensity(with_transforms(density.model, transforms)) if transforms else None


def moved_points(points: FloatArray, source: ModelDensity, target: ModelDensity) -> FloatArray:
    """The same points in another density over variables of the same names."""
    if source.model is target.model or not len(points):
        return points
    # A round trip through the constrained space loses digits, so it is kept to what has changed.
    parts = dict(zip((b.value.name for b in source.blocks), source.split(points), strict=True))
    if any(block.value.name not in parts for block in target.blocks):
        moved = target.split(target.unconstrain(source.constrain(points)))
        parts = {b.value.name: x for b, x in zip(target.blocks, moved, strict=True)} | parts
    return target.join([parts[block.value.name] for block in target.blocks], len(points))
