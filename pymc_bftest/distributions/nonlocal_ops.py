"""The nonlocal distributions as PyTensor operations.

Each is symmetric, so it is given by the distribution of the distance z = |x - mu| / sigma.
Everything else follows from that, once, for all three.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_parameters, check_icdf_value, check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.logprob.abstract import _icdf, _logccdf, _logcdf, _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.random.utils import normalize_size_param

from pymc_bftest.distributions.reading import NULL_TEST
from pymc_bftest.distributions.sampler_guard import check_caller
from pymc_bftest.model.compat import mark
from pymc_bftest.model.dists import random_parents
from pymc_bftest.model.families import LOCATION, POSITIVE, SCALE, Family, Symmetric, register

LOG_2 = math.log(2)
ROOT_2 = math.sqrt(2)
LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class NonlocalRV(SymbolicRandomVariable):
    """Base of the three. The parameters are ``mu``, ``sigma`` and then any shape parameters."""

    extended_signature = "[rng],[size],(),()->[rng],()"
    requirement = "sigma > 0"

    #: The log density of the signed, standardised variable at ``z > 0``.
    log_density: Callable[..., Tensor]
    #: The log probability of a distance beyond ``z``, and the distance that has a given tail.
    log_tail: Callable[..., Tensor]
    tail_quantile: Callable[..., Tensor]
    mode: Callable[..., Any]
    #: The next generator and a draw.
    draw_distance: Callable[..., tuple[Tensor, Tensor]]

    @staticmethod
    def conditions(sigma: Tensor, *shape: Any) -> list[Tensor]:
        return [sigma > 0]

    @classmethod
    def rv_op(cls, *params: Any, size: Any = None, rng: Any = None) -> Tensor:
        mu, sigma, *shape = params = tuple(map(pt.as_tensor, params))
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*params, ndims_params=cls.ndims_params)
        next_rng, distance = cls.draw_distance(*shape, size=size, rng=rng, return_next_rng=True)
        next_rng, side = pt.random.uniform(size=size, rng=next_rng, return_next_rng=True)
        valid = [condition.all() for condition in cls.conditions(sigma, *shape)]
        scale = CheckAndRaise(ValueError, cls.requirement)(sigma, *valid)
        draws = mu + scale * pt.switch(side < 0.5, -distance, distance)
        return cls(inputs=[rng, size, *params], outputs=[next_rng, draws])(rng, size, *params)


class MomentRV(NonlocalRV):
    name = "moment"
    extended_signature = "[rng],[size],(),(),()->[rng],()"
    requirement = "sigma > 0, order is a whole number >= 1"
    _print_name = ("Moment", "\\operatorname{Moment}")

    @staticmethod
    def log_density(z: Tensor, *shape: Any) -> Tensor:
        half = shape[0] + 0.5
        return 2 * shape[0] * pt.log(z) - z**2 / 2 - half * LOG_2 - pt.gammaln(half)

    @staticmethod
    def log_tail(z: Tensor, *shape: Any) -> Tensor:
        half, x = shape[0] + 0.5, z**2 / 2
        # The incomplete gamma function underflows out here, where its continued fraction is short.
        edge = half + 15 * pt.sqrt(half) + 100
        far = pt.switch(x > edge, x, edge)
        fraction = far + 17 - half
        for i in range(8, 0, -1):
            fraction = far + (2 * i - 1) - half - i * (i - half) / fraction
        return pt.switch(
            x > edge,
            half * pt.log(far) - far - pt.gammaln(half) - pt.log(fraction),
            pt.log(pt.gammaincc(half, pt.switch(x > edge, edge, x))),
        )

    @staticmethod
    def tail_quantile(tail: Tensor, *shape: Any) -> Tensor:
        return pt.sqrt(2 * pt.gammainccinv(shape[0] + 0.5, tail))

    @staticmethod
    def mode(*shape: Any) -> Any:
        return pt.sqrt(2 * shape[0])

    @staticmethod
    def draw_distance(*shape: Any, **options: Any) -> tuple[Tensor, Tensor]:
        next_rng, squared = pt.random.gamma(shape[0] + 0.5, scale=2.0, **options)
        return next_rng, pt.sqrt(squared)

    @staticmethod
    def conditions(sigma: Tensor, *shape: Any) -> list[Tensor]:
        return [sigma > 0, shape[0] >= 1, pt.eq(shape[0], pt.floor(shape[0]))]


class InverseMomentRV(NonlocalRV):
    name = "inverse_moment"
    _print_name = ("InverseMoment", "\\operatorname{InverseMoment}")

    @staticmethod
    def log_density(z: Tensor, *shape: Any) -> Tensor:
        return -2 * pt.log(z) - 1 / z**2 - math.log(math.pi) / 2

    @staticmethod
    def log_tail(z: Tensor, *shape: Any) -> Tensor:
        return pt.log(pt.erf(1 / z))

    @staticmethod
    def tail_quantile(tail: Tensor, *shape: Any) -> Tensor:
        return 1 / pt.erfinv(tail)

    @staticmethod
    def mode(*shape: Any) -> Any:
        return 1.0

    @staticmethod
    def draw_distance(*shape: Any, **options: Any) -> tuple[Tensor, Tensor]:
        next_rng, normal = pt.random.normal(**options)
        return next_rng, ROOT_2 / pt.abs(normal)


class ExponentialMomentRV(NonlocalRV):
    """1 / z² is inverse Gaussian, which gives the tail in closed form."""

    name = "exponential_moment"
    _print_name = ("ExponentialMoment", "\\operatorname{ExponentialMoment}")

    @staticmethod
    def log_density(z: Tensor, *shape: Any) -> Tensor:
        return ROOT_2 - 1 / z**2 - z**2 / 2 - LOG_ROOT_2PI

    @staticmethod
    def log_tail(z: Tensor, *shape: Any) -> Tensor:
        s = z - ROOT_2 / z
        # Each branch sees only arguments at which it and its gradient are finite.
        outer, inner = pt.switch(s > 0, s, 0), pt.switch(s > 0, 0, s)
        return pt.switch(
            s > 0,
            pt.log(_scaled_mass(outer, 1)) - outer**2 / 2,
            pt.log1p(-_scaled_mass(inner, -1) * pt.exp(-(inner**2) / 2)),
        )

    @staticmethod
    def tail_quantile(tail: Tensor, *shape: Any) -> Tensor:
        side = pt.switch(tail < 0.5, 1, -1)
        mass = pt.clip(pt.minimum(tail, 1 - tail), np.finfo(float).tiny, 1)
        s = side * ROOT_2 * pt.erfcinv(2 * mass)
        for _ in range(5):  # Newton's method on the log mass, which is nearly quadratic in s
            scaled = _scaled_mass(s, side)
            slope = (1 + s / pt.sqrt(s**2 + 4 * ROOT_2)) / (math.sqrt(2 * math.pi) * scaled)
            s = s + side * (pt.log(scaled) - s**2 / 2 - pt.log(mass)) / slope
        distance = (s + pt.sqrt(s**2 + 4 * ROOT_2)) / 2
        return pt.switch(tail <= 0, np.inf, pt.switch(tail >= 1, 0, distance))

    @staticmethod
    def mode(*shape: Any) -> Any:
        return 2**0.25

    @staticmethod
    def draw_distance(*shape: Any, **options: Any) -> tuple[Tensor, Tensor]:
        next_rng, inverse_square = pt.random.wald(1 / ROOT_2, 1.0, **options)
        return next_rng, 1 / pt.sqrt(inverse_square)


def _register(op: type[NonlocalRV], name: str, order: str = "") -> None:
    parameters = {"mu": LOCATION, "sigma": SCALE} | ({order: POSITIVE} if order else {})
    kernel = Symmetric(op.name, order or 1.0)
    register(op, Family(name, parameters, kernel=kernel, is_nonlocal=True, order=order))


_register(MomentRV, "Moment", order="order")
_register(InverseMomentRV, "InverseMoment")
_register(ExponentialMomentRV, "ExponentialMoment")


def _scaled_mass(s: Tensor, side: Any) -> Tensor:
    """exp(s²/2) times the mass beyond (side 1) or within (side -1) the z with z - √2/z = s."""
    return (pt.erfcx(side * s / ROOT_2) + side * pt.erfcx(pt.sqrt(s**2 / 2 + 2 * ROOT_2))) / 2


def _distance(value: Tensor, mu: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
    """Where z is 0 or infinite, and z with 1 in those places, so that gradients stay finite."""
    at_centre = pt.eq(value, mu)
    mark(at_centre, NULL_TEST)
    singular = pt.isinf(value) | at_centre
    return singular, pt.abs(pt.switch(singular, sigma, value - mu)) / sigma


def _checked(op: NonlocalRV, result: Tensor, size: Tensor, params: Any) -> Tensor:
    result = check_parameters(result, *op.conditions(*params[1:]), msg=op.requirement)
    return _resized(result, size)


def _resized(result: Tensor, size: Tensor) -> Tensor:
    """Broadcast against the variable's shape, which PyMC's own helper does only one way."""
    return pt.second(pt.zeros(size), result) if size.type.shape[0] else result


@_logprob.register(NonlocalRV)
def _nonlocal_logp(
    op: NonlocalRV, values: Any, rng: Any, size: Tensor, *params: Tensor, **kwargs: Any
) -> Tensor:
    check_caller(values[0])
    mu, sigma, *shape = params
    singular, z = _distance(values[0], mu, sigma)
    logp = pt.switch(singular, -np.inf, op.log_density(z, *shape) - pt.log(sigma))
    return _checked(op, logp, size, params)


def _log_below(op: NonlocalRV, value: Tensor, mu: Tensor, sigma: Tensor, *shape: Tensor) -> Tensor:
    singular, z = _distance(value, mu, sigma)
    one_tail = op.log_tail(z, *shape) - LOG_2
    return pt.switch(
        singular,
        pt.switch(value < mu, -np.inf, pt.switch(value > mu, 0, -LOG_2)),
        pt.switch(value < mu, one_tail, pt.log1p(-pt.exp(one_tail))),
    )


@_logcdf.register(NonlocalRV)
def _nonlocal_logcdf(op: NonlocalRV, value: Any, rng: Any, size: Any, *params: Tensor) -> Tensor:
    return _checked(op, _log_below(op, value, *params), size, params)


@_logccdf.register(NonlocalRV)
def _nonlocal_logccdf(op: NonlocalRV, value: Any, rng: Any, size: Any, *params: Tensor) -> Tensor:
    return _checked(op, _log_below(op, -value, -params[0], *params[1:]), size, params)


@_icdf.register(NonlocalRV)
def _nonlocal_icdf(op: NonlocalRV, value: Any, rng: Any, size: Any, *params: Tensor) -> Tensor:
    mu, sigma, *shape = params
    below = pt.cast(value, "float64")
    distance = op.tail_quantile(2 * pt.minimum(below, 1 - below), *shape)
    quantile = check_icdf_value(mu + sigma * pt.switch(below < 0.5, -distance, distance), below)
    checked = check_icdf_parameters(quantile, *op.conditions(sigma, *shape), msg=op.requirement)
    return _resized(checked, size)


@_support_point.register(NonlocalRV)
def _nonlocal_support_point(op: NonlocalRV, rv: Any, rng: Any, size: Any, *params: Any) -> Tensor:
    mu, sigma, *_ = params
    # Many coefficients at their modes add up to a predictor at which a likelihood can underflow,
    # and NUTS moves before our step does. So chains start near the null, as under a normal prior.
    # They stay farther out if NUTS sees the density there, through a parameter or a wrapper.
    seen_by_nuts = not rv.name or random_parents(params)
    return _resized(mu + sigma * (0.1 if seen_by_nuts else 1e-3), size)
