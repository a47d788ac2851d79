"""A map from the real line onto one turn of the circle."""

from math import pi, sqrt

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.modes.newton import ascend
from pymc_bftest.estimators.modes.starts import highest, interquartile_ranges
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.editing import with_transforms
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.numerics.machine import chunks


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
