"""Priors whose density vanishes at the null."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable as Tensor

from pymc_bftest.arguments import as_floats
from pymc_bftest.distributions.nonlocal_ops import ExponentialMomentRV, InverseMomentRV, MomentRV
from pymc_bftest.errors import InputError
from pymc_bftest.model.dists import constant, is_literal

DEFAULT_NEGLIGIBLE_PROB = 0.01


def as_parameter(name: str, value: Any) -> Tensor:
    """A floating-point tensor; PyTensor alone would hold 0.5 in single precision."""
    if isinstance(value, list | tuple) and any(isinstance(item, Variable) for item in value):
        value = pt.stack(value)
    if isinstance(value, Variable):
        return pt.cast(value, pytensor.config.floatX)
    return pt.constant(as_floats(name, value).astype(pytensor.config.floatX))


class _Nonlocal(Continuous):
    @classmethod
    def dist(cls, mu: Any = 0, sigma: Any = None, **kwargs: Any) -> Tensor:
        """The distribution outside a model, for use as a slab or inside ``pm.Truncated``."""
        return cls._scaled(mu, sigma, **kwargs)

    @classmethod
    def _scaled(
        cls,
        mu: Any,
        sigma: Any,
        *shape_params: Tensor,
        mode: Any = None,
        negligible: Any = None,
        negligible_prob: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        ways = {"sigma": sigma, "mode": mode, "negligible": negligible}
        given = [name for name, value in ways.items() if value is not None]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each set the scale. Give only one of them.")
        if negligible_prob is not None and negligible is None:
            raise InputError("negligible_prob needs negligible, the size that it refers to.")
        if "tau" in kwargs:
            raise InputError(
                "tau is a precision in PyMC and a variance in mombf, so it is not accepted. "
                "For mombf's tau and phi, pass sigma=sqrt(tau * phi)."
            )
        if mode is not None:
            sigma = as_parameter("mode", mode) / cls.rv_type.mode(*shape_params)
        if negligible is not None:
            tail = 1 - _probability(negligible_prob)
            distance = cls.rv_type.tail_quantile(tail, *shape_params)
            sigma = as_parameter("negligible", negligible) / distance
        scale = as_parameter("sigma", 1 if sigma is None else sigma)
        if given and given != ["sigma"] and is_literal(scale):
            scale = pt.constant(constant(scale), dtype=scale.dtype)  # so that the model prints it
        return super().dist([as_parameter("mu", mu), scale, *shape_params], **kwargs)


def _probability(value: Any) -> Tensor:
    prob = as_floats("negligible_prob", DEFAULT_NEGLIGIBLE_PROB if value is None else value)
    if not np.all((prob > 0) & (prob < 1)):
        raise InputError(f"negligible_prob must lie strictly between 0 and 1, not {value!r}.")
    return as_parameter("negligible_prob", prob)


class Moment(_Nonlocal):
    r"""The normal moment prior, which vanishes at ``mu`` like a power.

    .. math::

        f(x) = \frac{z^{2r}}{(2r - 1)!!} \, \mathcal{N}(x \mid \mu, \sigma^2),
        \qquad z = \frac{x - \mu}{\sigma}

    The modes are at :math:`\mu \pm \sqrt{2r}\,\sigma` and the variance is
    :math:`(2r + 1)\sigma^2`. This is mombf's MOM with ``tau * phi = sigma**2``.

    Parameters
    ----------
    mu : tensor_like, default 0
        The null value.
    sigma : tensor_like, default 1
        The scale. Set it by one of ``sigma``, ``mode`` and ``negligible``.
    order : tensor_like of int, default 1
        :math:`r \ge 1`.
    mode : tensor_like, optional
        The distance from ``mu`` to each mode.
    negligible : tensor_like, optional
        A distance from ``mu`` within which the prior has probability ``negligible_prob``.
    negligible_prob : array_like, default 0.01

    References
    ----------
    Johnson and Rossell (2010), JRSS B 72, 143-170.

    Examples
    --------
    >>> with pm.Model():
    ...     effect = bft.Moment("effect", negligible=0.2)
    >>> print(effect.str_repr())
    effect ~ Moment(0, 0.59, 1)
    """

    rv_type = MomentRV
    rv_op = MomentRV.rv_op

    @classmethod
    def dist(cls, mu: Any = 0, sigma: Any = None, order: Any = 1, **kwargs: Any) -> Tensor:
        """The distribution outside a model, for use as a slab or inside ``pm.Truncated``."""
        return cls._scaled(mu, sigma, as_parameter("order", order), **kwargs)


class InverseMoment(_Nonlocal):
    r"""The inverse moment prior: almost no mass near ``mu``, and tails like a Cauchy's.

    .. math::

        f(x) = \frac{1}{\sqrt{\pi}\,\sigma z^2} \exp(-1 / z^2), \qquad z = \frac{x - \mu}{\sigma}

    The modes are at :math:`\mu \pm \sigma`; there is no mean. This is mombf's iMOM with
    ``tau * phi = sigma**2``.

    Parameters
    ----------
    mu, sigma, mode, negligible, negligible_prob
        As for `Moment`.

    References
    ----------
    Johnson and Rossell (2010), JRSS B 72, 143-170.

    Examples
    --------
    >>> with pm.Model():
    ...     effect = bft.InverseMoment("effect", mode=0.3)
    >>> print(effect.str_repr())
    effect ~ InverseMoment(0, 0.3)
    """

    rv_type = InverseMomentRV
    rv_op = InverseMomentRV.rv_op


class ExponentialMoment(_Nonlocal):
    r"""The exponential moment prior: almost no mass near ``mu``, and normal tails.

    .. math::

        f(x) = \exp(\sqrt{2} - 1 / z^2) \, \mathcal{N}(x \mid \mu, \sigma^2),
        \qquad z = \frac{x - \mu}{\sigma}

    The modes are at :math:`\mu \pm 2^{1/4}\sigma`. This is mombf's eMOM with
    ``tau * phi = sigma**2``.

    Parameters
    ----------
    mu, sigma, mode, negligible, negligible_prob
        As for `Moment`.

    Examples
    --------
    >>> with pm.Model():
    ...     effect = bft.ExponentialMoment("effect", negligible=0.2)
    >>> print(effect.str_repr())
    effect ~ ExponentialMoment(0, 0.345)
    """

    rv_type = ExponentialMomentRV
    rv_op = ExponentialMomentRV.rv_op
