"""The same model in other coordinates, by a change of some variables' transforms."""

from collections.abc import Iterable
from dataclasses import replace
from math import pi, sqrt
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.modes.newton import ascend
from pymc_bftest.estimators.modes.starts import highest, interquartile_ranges
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.draws import Draws
from pymc_bftest.model.editing import with_transforms
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.numerics.machine import chunks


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
    if not transforms:
        return None
    # The terms are carried over, as they need not be the model's own.
    other = ModelDensity(with_transforms(density.model, transforms))
    values = [block.value for block in density.blocks if block.rv in transforms]
    given = dict(
        zip(
            values, other.in_values([b.rv for b in other.blocks if b.rv in transforms]), strict=True
        )
    )
    terms = dict(
        zip(density.terms, graph_replace(list(density.terms.values()), given), strict=True)
    )
    for rv in transforms:
        terms[rv.name] += pt.log(other.in_values([read_dist(rv).scale])[0])
    return other.with_terms(terms)


class OneTurn(Transform):
    """Cuts the circle opposite ``centre``. A uniform angle becomes a standard normal."""

    name = "turn"
    ndim_supp = 0

    def __init__(self, centre: FloatArray) -> None:
        self.centre = centre

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return sqrt(2) * pt.erfinv(_wrapped(value - self.centre) / pi)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return _wrapped(self.centre + pi * pt.erf(value / sqrt(2)))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return (np.log(2 * pi) - value**2) / 2


def _wrapped(angle: Variable) -> Variable:
    return pt.arctan2(pt.sin(angle), pt.cos(angle))


def unwrap_angles(
    periodic: ModelDensity, angles: list[Variable], points: FloatArray
) -> ModelDensity:
    """The density with each circular variable cut opposite its circular mean in ``points``."""
    centres = {
        block.rv: OneTurn(np.asarray(np.angle(np.exp(1j * part).mean(axis=0))))
        for block, part in zip(periodic.blocks, periodic.split(points), strict=True)
        if block.rv in angles
    }
    return ModelDensity(with_transforms(periodic.model, centres))


def likely_point(density: ModelDensity, rng: np.random.Generator) -> FloatArray:
    """A point of high density, of shape (1, dim), to place the cuts by when there are no draws."""
    starts, target = prior_points(density, 256, rng), density.target
    point, widths = highest(target, starts)[None], interquartile_ranges(starts) / 10
    free = np.flatnonzero(~density.discrete) if target.gradient else np.arange(0)
    # A Newton step costs the cube of its dimension, so a large model goes in blocks.
    for block in chunks(len(free), 1, 50):
        root = (np.arange(density.dim)[:, None] == free[block]) * widths[:, None]
        point = ascend(target, point, root).points
    return point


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


def moved_draws(draws: Draws, source: ModelDensity, target: ModelDensity) -> Draws:
    moved = moved_points(draws.points.reshape(-1, source.dim), source, target)
    return replace(draws, points=moved.reshape(draws.points.shape))
