"""What a variable's transform leaves of its prior's support."""

from dataclasses import dataclass
from math import inf, pi

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import (
    CircularTransform,
    IntervalTransform,
    LogOddsTransform,
    LogTransform,
    Transform,
)
from pytensor.graph.basic import Variable, equal_computations

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.dists import MIXTURES, Dist, constant
from pymc_bftest.model.intervals import Intervals
from pymc_bftest.model.prior_draws import is_ascending, transform_steps

_FIXED_IMAGES = {
    CircularTransform: (-pi, pi),
    LogOddsTransform: (0, 1),
    LogTransform: (0, inf),
    transforms.LogExpM1: (0, inf),
}
_SURFACES = ("simplex", "sumto1", "zerosum", "cholesky_corr", "cholesky-cov", "cholesky-cov-packed")


@dataclass(frozen=True)
class Image:
    """A transform as two optional steps: one onto an interval or a surface, then an ordering.

    ``ascending`` is None without an ordering, and otherwise its direction on the variable's scale.
    """

    lower: Variable
    upper: Variable
    first: Transform | None = None
    ascending: bool | None = None

    @property
    def circular(self) -> bool:
        return type(self.first) is CircularTransform

    @property
    def on_surface(self) -> bool:
        return _is_surface(self.first)


def read_image(rv: Variable, dist: Dist, transform: Transform | None, *, vouched: bool) -> Image:
    """``vouched`` lets an unknown transform through, as one that covers the support."""
    steps = transform_steps(transform)
    order = steps.pop() if steps and type(steps[-1]) is transforms.Ordered else None
    if len(steps) + bool(order and order.positive) > 1:
        raise UnsupportedModelError(
            f"'{rv.name}' has transform= on top of another transform. PyMC applies both, which "
            "confines it to values that nobody meant (a second log keeps only those above 1). "
            "Pass it as default_transform= instead, or leave it out."
        )
    first = steps[0] if steps else transforms.log if order and order.positive else None
    lower, upper = _interval(rv, first, vouched=vouched)
    _check_surface(rv.name, dist, first, vouched=vouched)
    if order and type(first) is CircularTransform:
        raise UnsupportedModelError(
            f"'{rv.name}' is both circular and ordered, but a circle has no order. Remove the "
            "ordered transform, or pass default_transform=None with it."
        )
    return Image(lower, upper, first, is_ascending(rv, transform))


def _is_surface(step: Transform | None) -> bool:
    return type(step).__module__.startswith("pymc.") and getattr(step, "name", "") in _SURFACES


def _interval(rv: Variable, step: Transform | None, *, vouched: bool) -> tuple[Variable, Variable]:
    if type(step) in (IntervalTransform, transforms.Interval):
        bounds = step.get_a_and_b(rv.owner.inputs)[:2]  # type: ignore[union-attr]
    elif type(step) in _FIXED_IMAGES:
        bounds = _FIXED_IMAGES[type(step)]
    elif step is None or vouched or _is_surface(step):
        bounds = (-inf, inf)
    else:
        raise UnsupportedModelError(
            f"'{rv.name}' has the transform {type(step).__name__}, which is not among those known "
            "to keep a prior's mass. If it maps onto the whole support, with the right Jacobian, "
            f"say so with normalized=[{rv.name!r}]."
        )
    lower, upper = (
        b if isinstance(b, Variable) else pt.constant(b, dtype="float64") for b in bounds
    )
    return lower, upper


def _surfaces(dist: Dist) -> set[tuple[str, ...]]:
    """The surface of each part that gives the variable its values; () stands for none."""
    own = dist.family.surface if dist.family else ()
    if own or not dist.components:
        return {own}
    inner = {surface for part in dist.components for surface in _surfaces(part)}
    passed_on = dist.kind in MIXTURES or (
        dist.formula is not None and dist.formula is dist.components[0].rv
    )
    return inner if passed_on else inner | {()}


def _check_surface(name: str, dist: Dist, step: Transform | None, *, vouched: bool) -> None:
    if dist.discrete or (vouched and any(part.family is None for part in dist.parts())):
        return
    surfaces = _surfaces(dist)
    if surfaces == {()}:
        if _is_surface(step):
            raise UnsupportedModelError(
                f"'{name}' has the {step.name} transform, which confines it to a "  # type: ignore[union-attr]
                f"surface on which {dist.name} is not a normalised density. Use a distribution "
                "made for that surface, such as pm.Dirichlet or pm.ZeroSumNormal."
            )
    elif dist.partial:
        raise UnsupportedModelError(
            f"'{name}' holds imputed entries of a {dist.name}, and PyMC leaves them free of the "
            "constraint that ties them to the others. Drop the incomplete rows, or model the "
            "missing entries yourself."
        )
    elif not all(_reaches(step, surface, dist, vouched=vouched) for surface in surfaces):
        raise UnsupportedModelError(
            f"'{name}' ({dist.name}) has a density only on a constrained surface, and lacks the "
            "transform onto it. Keep the distribution's default transform."
        )


def _reaches(
    step: Transform | None, surface: tuple[str, ...], dist: Dist, *, vouched: bool
) -> bool:
    if not _is_surface(step):
        return vouched and step is not None
    axes = getattr(step, "zerosum_axes", None)
    same_axes = axes is None or sorted(axes) == list(range(-dist.rv.owner.op.ndim_supp, 0))
    return getattr(step, "name", "") in surface and same_axes


def covers(image: Image, dist: Dist, intervals: Intervals) -> bool:
    """Whether the image's interval is proved to hold the whole support."""
    if dist.kind in MIXTURES:
        return all(covers(image, part, intervals) for part in dist.components)
    support, (lower, upper) = intervals.support(dist), dist.bounds()
    # Pi is sometimes written in single precision, or to a few digits.
    slack = 1e-6 if image.circular else 0.0
    return (
        intervals(image.lower).upper <= support.lower + slack or _same(image.lower, lower)
    ) and (intervals(image.upper).lower >= support.upper - slack or _same(image.upper, upper))


def _same(a: Variable, b: Variable) -> bool:
    if a is b or equal_computations([a], [b]):
        return True
    first, second = constant(a), constant(b)
    return first is not None and second is not None and np.array_equal(first, second)
