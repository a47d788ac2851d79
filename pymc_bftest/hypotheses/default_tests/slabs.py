"""The prior of the tested quantity under the alternative, in the form that quadrature needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, as_floats
from pymc_bftest.errors import InputError
from pymc_bftest.hypotheses.default_tests.inputs import counts, positive, shown
from pymc_bftest.numerics.densities import log_moment_constant
from pymc_bftest.numerics.line_integral import log_integral

type Landmarks = list[tuple[Any, Any]]


@dataclass(frozen=True, kw_only=True)
class ScaledSlab:
    """The distribution of ``location + scale * z``. Both may be arrays."""

    #: "Normal", "Cauchy" or "Moment", for which tests have closed forms, or else a description.
    family: str
    location: Any
    scale: Any
    log_standard: Callable[[FloatArray], FloatArray]
    standard_landmarks: tuple[tuple[float, float], ...] = ((0.0, 1.0),)
    #: Of a Moment slab. A Normal is the one of order 0.
    order: int | None = None

    @property
    def parameters(self) -> list[Any]:
        return [self.location, self.scale]

    @property
    def landmarks(self) -> Landmarks:
        marks = self.standard_landmarks
        return [(self.location + self.scale * at, self.scale * by) for at, by in marks]

    def log_density(self, x: FloatArray, location: FloatArray, scale: FloatArray) -> FloatArray:
        return self.log_standard((x - location) / scale) - np.log(scale)

    def __str__(self) -> str:
        if self.family not in ("Normal", "Cauchy", "Moment"):
            return self.family
        order = f", order={self.order}" if self.order else ""
        return f"{self.family}({shown(self.location)}, {shown(self.scale)}{order})"


@dataclass(frozen=True, kw_only=True)
class BetaSlab:
    """Beta(alpha / scale, beta / scale), as a density of the log odds less ``origin``."""

    alpha: Any
    beta: Any
    scale: Any = 1.0
    origin: Any = 0.0
    remark: str = ""

    @property
    def shapes(self) -> tuple[Any, Any]:
        return self.alpha / self.scale, self.beta / self.scale

    @property
    def parameters(self) -> list[Any]:
        return [*self.shapes, self.origin]

    @property
    def landmarks(self) -> Landmarks:
        a, b = self.shapes
        return [(np.log(a / b) - self.origin, np.sqrt(1 / a + 1 / b))]

    @staticmethod
    def log_density(x: FloatArray, a: FloatArray, b: FloatArray, origin: FloatArray) -> FloatArray:
        log_p, log_q = special.log_expit(x + origin), special.log_expit(-x - origin)
        return a * log_p + b * log_q - special.betaln(a, b)

    def __str__(self) -> str:
        return f"Beta({', '.join(map(shown, self.shapes))}){self.remark}"


type Slab = ScaledSlab | BetaSlab


def cauchy(location: Any, scale: Any) -> ScaledSlab:
    return ScaledSlab(family="Cauchy", location=location, scale=scale, log_standard=_log_cauchy)


def moment(location: Any, scale: Any, order: int) -> ScaledSlab:
    return ScaledSlab(
        family="Moment" if order else "Normal",
        location=location,
        scale=scale,
        order=order,
        log_standard=partial(_log_moment, order=order),
    )


def read_slab(dist: Any, null: Any, argument: str = "slab") -> ScaledSlab:
    """A PyMC ``.dist()``. One with no scale parameter has scale 1 and stretches about ``null``."""
    from pymc_bftest.model.slab import StandaloneDist  # imports PyMC

    dist = StandaloneDist(dist, argument)
    if (given := dist.location_and_scale) is None:
        return _any_slab(dist, float(np.mean(null)), 1.0, argument)
    location = as_floats(f"The location of {argument}", given[0])
    scale = positive(f"The scale of {argument}", given[1])
    if dist.family == "Cauchy":
        return cauchy(location, scale)
    if (order := dist.order) is not None and np.ptp(order) == 0:
        if dist.family != "Normal":
            counts(f"The order of {argument}", order, least=1)
        return moment(location, scale, int(order.flat[0]))
    return _any_slab(dist, location, scale, argument)


def read_beta(dist: Any, origin: Any) -> BetaSlab:
    from pymc_bftest.model.slab import StandaloneDist  # imports PyMC

    dist = StandaloneDist(dist, "slab")
    if dist.family != "Beta":
        raise InputError(
            f"slab must be a pm.Beta.dist(), not {dist}. To restrict it to a range, pass "
            "interval=; for another shape, give log_odds_slab=."
        )
    alpha, beta = (positive(f"The {name} of slab", dist[name]) for name in ("alpha", "beta"))
    return BetaSlab(alpha=alpha, beta=beta, origin=origin)


def _any_slab(dist: Any, location: Any, scale: Any, argument: str) -> ScaledSlab:
    log_density = dist.log_density()
    slab = ScaledSlab(
        family=str(dist),
        location=location,
        scale=scale,
        log_standard=lambda z: log_density(location + scale * z) + np.log(scale),
    )
    places = (dist.numbers() - location) / scale
    slab = replace(slab, standard_landmarks=_find_bulk(slab.log_standard, places))
    (centre, width), *others = slab.standard_landmarks
    mass = log_integral(slab.log_standard, centre=centre, width=width, landmarks=others)
    if not abs(mass.log_value) < 1e-5:
        raise InputError(
            f"The density of {argument}, {dist}, integrates to {np.exp(mass.log_value):.6g}, "
            "not 1. Check its parameters, and that it is continuous, with no atom."
        )
    return slab


def _find_bulk(
    log_density: Callable[[FloatArray], FloatArray], places: FloatArray
) -> tuple[tuple[float, float], ...]:
    """Each place, with the distance from it at which the nearest lump of mass lies."""
    distances = np.logspace(-12, 12, 97)
    around = log_density(places[:, None, None] + distances * np.array([[-1], [1]]))
    mass = np.nan_to_num(around, nan=-np.inf).max(axis=1) + np.log(distances)
    nearest = (mass >= mass.max(axis=1, keepdims=True) - 1).argmax(axis=1)
    return tuple(zip(places.tolist(), distances[nearest].tolist(), strict=True))


def _log_cauchy(z: FloatArray) -> FloatArray:
    return -np.log1p(z**2) - np.log(np.pi)


def _log_moment(z: FloatArray, order: int) -> FloatArray:
    constant = log_moment_constant(order) + np.log(2 * np.pi) / 2
    return (order * np.log(z**2) if order else 0) - z**2 / 2 - constant
