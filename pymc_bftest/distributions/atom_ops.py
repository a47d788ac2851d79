"""The operations behind `SpikeAndSlab`: its indicators, and the whole of it as one distribution."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_value, check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _icdf, _logcdf, _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.random.basic import BernoulliRV

from pymc_bftest.arguments import FloatArray
from pymc_bftest.distributions.reading import NULL_TEST
from pymc_bftest.distributions.sampler_guard import check_caller
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.compat import mark
from pymc_bftest.model.families import DIST, PROBABILITY, REAL, SETTING, Family, register
from pymc_bftest.model_priors import log_choose


class IndicatorRV(BernoulliRV):
    """Independent indicators. The class of its own is what draws our step method to them."""

    dtype = "int8"


independent_indicators = IndicatorRV()
register(
    IndicatorRV,
    Family("Bernoulli", {"p": PROBABILITY}, (0, 1), inclusion_prior=lambda p: (p, None)),
)


@_logprob.register(IndicatorRV)
def _indicator_logp(op: IndicatorRV, values: Any, *inputs: Any, **kwargs: Any) -> Tensor:
    check_caller(values[0])
    return _logprob.dispatch(BernoulliRV)(op, values, *inputs, **kwargs)


@_support_point.register(IndicatorRV)
def _indicator_support_point(op: IndicatorRV, rv: Tensor, rng: Any, size: Any, prob: Any) -> Tensor:
    # Chains start from the smallest model, where a sweep is cheapest.
    return pt.full_like(rv, prob >= 1)


class SubsetRV(SymbolicRandomVariable):
    """A vector of indicators whose sum has the given probabilities, exchangeable otherwise."""

    name = "subset"
    extended_signature = "[rng],(s)->[rng],(p)"
    _print_name = ("Subset", "\\operatorname{Subset}")

    @classmethod
    def rv_op(cls, log_size_prior: Tensor) -> Tensor:
        rng, log_prior = normalize_rng_param(None), log_size_prior.type()
        count = log_size_prior.type.shape[0] - 1
        next_rng, size = pt.random.categorical(pt.exp(log_prior), rng=rng, return_next_rng=True)
        next_rng, keys = pt.random.uniform(size=(count,), rng=next_rng, return_next_rng=True)
        draws = pt.specify_shape((pt.argsort(keys) < size).astype("int8"), (count,))
        return cls(inputs=[rng, log_prior], outputs=[next_rng, draws])(rng, log_size_prior)


def _model_prior(log_size_prior: Tensor) -> tuple[None, FloatArray]:
    return None, log_size_prior.data - log_choose(log_size_prior.type.shape[0] - 1)


register(
    SubsetRV, Family("Subset", {"log_size_prior": SETTING}, (0, 1), inclusion_prior=_model_prior)
)


@_logprob.register(SubsetRV)
def _subset_logp(op: SubsetRV, values: Any, rng: Any, log_prior: Tensor, **kwargs: Any) -> Tensor:
    check_caller(values[0])
    (value,) = values
    count = log_prior.type.shape[0] - 1
    size = pt.clip(value.sum(axis=-1), 0, count).astype("int64")
    binary = (pt.eq(value, 0) | pt.eq(value, 1)).all(axis=-1)
    return pt.switch(binary, (log_prior - log_choose(count))[size], -np.inf)


@_support_point.register(SubsetRV)
def _subset_support_point(op: SubsetRV, rv: Tensor, rng: Any, log_prior: Tensor) -> Tensor:
    return pt.arange(log_prior.type.shape[0] - 1) < pt.argmax(log_prior > -np.inf)


class SpikeAndSlabRV(SymbolicRandomVariable):
    """The whole distribution, with a density relative to length plus a unit mass at the null.

    Its parameters are the slab, the inclusion probability and the null.
    """

    name = "spike_and_slab"
    extended_signature = "[rng],(),(),()->[rng],()"
    _print_name = ("SpikeAndSlab", "\\operatorname{SpikeAndSlab}")

    @classmethod
    def rv_op(cls, slab: Tensor, prob: Tensor, null: Tensor, *, size: Any = None) -> Tensor:
        size = pt.broadcast_shape(slab, prob, null) if size is None else size
        params = (change_dist_size(slab, size), prob, null)
        rng = normalize_rng_param(None)
        inner_slab, inner_prob, inner_null = inner = [param.type() for param in params]
        next_rng, uniform = pt.random.uniform(size=inner_slab.shape, rng=rng, return_next_rng=True)
        draws = pt.switch(uniform < inner_prob, inner_slab, inner_null)
        return cls(inputs=[rng, *inner], outputs=[next_rng, draws])(rng, *params)


_PARAMETERS = {"slab": DIST, "inclusion_prob": PROBABILITY, "null": REAL}
register(SpikeAndSlabRV, Family("SpikeAndSlab", _PARAMETERS, has_atoms=True))


@_change_dist_size.register(SpikeAndSlabRV)
def _resize(op: SpikeAndSlabRV, rv: Tensor, new_size: Any, expand: bool) -> Tensor:
    size = (*new_size, *rv.shape) if expand else new_size
    return op.rv_op(*rv.owner.inputs[1:], size=size)


def _checked(result: Tensor, prob: Tensor) -> Tensor:
    return check_parameters(result, prob >= 0, prob <= 1, msg="0 <= inclusion_prob <= 1")


@_logprob.register(SpikeAndSlabRV)
def _mixed_logp(op: Any, values: Any, rng: Any, slab: Any, prob: Any, null: Any, **_: Any) -> Any:
    (value,) = values
    check_caller(value)
    at_null = pt.eq(value, null)
    mark(at_null, NULL_TEST)
    # The slab's gradient may be infinite at the null, so it is not evaluated there.
    in_slab = pm.logp(slab, pt.switch(at_null, support_point(slab), value))
    return _checked(pt.switch(at_null, pt.log1p(-prob), pt.log(prob) + in_slab), prob)


@_logcdf.register(SpikeAndSlabRV)
def _mixed_logcdf(op: Any, value: Any, rng: Any, slab: Any, prob: Any, null: Any) -> Tensor:
    in_slab = pt.log(prob) + pm.logcdf(slab, value)
    return _checked(pt.switch(value < null, in_slab, pt.logaddexp(in_slab, pt.log1p(-prob))), prob)


@_icdf.register(SpikeAndSlabRV)
def _mixed_icdf(op: Any, value: Any, rng: Any, slab: Any, prob: Any, null: Any) -> Tensor:
    below = prob * pt.exp(pm.logcdf(slab, null))
    in_slab = pt.switch(value < below, value, value - (1 - prob)) / prob
    at_null = (value >= below) & (value <= below + (1 - prob))
    quantile = pt.switch(at_null, null, pm.icdf(slab, pt.clip(in_slab, 0, 1)))
    return _checked(check_icdf_value(quantile, value), prob)


@_support_point.register(SpikeAndSlabRV)
def _mixed_support_point(op: Any, rv: Any, rng: Any, slab: Any, prob: Any, null: Any) -> Tensor:
    return pt.switch(prob < 1, null, support_point(slab))


@_default_transform.register(SpikeAndSlabRV)
def _refuse_as_free_variable(op: SpikeAndSlabRV, rv: Tensor) -> None:
    # PyMC asks for this transform when the prior, alone or in a mixture, becomes a free variable.
    raise UnsupportedModelError(
        "SpikeAndSlab.dist() cannot be the prior of a free variable, alone or inside another "
        'distribution: no sampler would find its atom. Write bft.SpikeAndSlab("name", slab=...), '
        "and put any mixture or truncation in the slab."
    )
