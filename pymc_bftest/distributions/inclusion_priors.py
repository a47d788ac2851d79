"""What a model's prior says about its indicators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.elemwise import DimShuffle

from pymc_bftest.arguments import FloatArray
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.describe import Describer
from pymc_bftest.model.dists import constant, random_ancestors, random_parents, read_dist
from pymc_bftest.model.partitions import SpikeAndSlabVariable
from pymc_bftest.model.prior_draws import PriorSampler
from pymc_bftest.model.shapes import shape_of

#: A random inclusion probability is averaged over this many independent batches of prior draws.
BATCHES, BATCH_SIZE = 8, 2048


def prior_inclusion(
    model: pm.Model, variable: SpikeAndSlabVariable
) -> tuple[FloatArray, FloatArray]:
    """Each indicator's prior probability and its error. NaN if the model does not define it."""
    shape = shape_of(variable.indicator)
    mean, error = _mean_probability(model, variable)
    return np.broadcast_to(mean, shape).ravel(), np.broadcast_to(error, shape).ravel()


def _mean_probability(model: pm.Model, variable: SpikeAndSlabVariable) -> tuple[Any, Any]:
    behind = random_ancestors([variable.indicator], model.observed_RVs)
    # A Potential on the variable itself is taken for a likelihood; one on its indicator is not.
    weighted = set(ancestors(model.potentials, [variable.variable, *model.basic_RVs]))
    if behind & weighted:
        return np.nan, np.nan
    prob = variable.inclusion_prob
    if prob is None:
        by_size = np.exp(variable.indicator.owner.inputs[-1].data)
        return by_size @ np.arange(len(by_size)) / variable.n_groups, 0.0
    if (value := constant(prob)) is not None:
        return value.astype(float), 0.0
    if (value := _beta_mean(prob)) is not None:
        return value, 0.0
    sampler, rng = PriorSampler(ModelDensity(model), {}), np.random.default_rng(0)
    means = [sampler([prob], BATCH_SIZE, rng, sobol=True)[0].mean(axis=0) for _ in range(BATCHES)]
    if sampler.guessed:
        return np.nan, np.nan
    return np.mean(means, axis=0), np.std(means, axis=0, ddof=1) / np.sqrt(BATCHES)


def _beta_mean(prob: Tensor) -> FloatArray | None:
    (parent, *_) = random_parents([prob])
    op = prob.owner and prob.owner.op
    padded = isinstance(op, DimShuffle) and op.is_left_expand_dims
    dist = read_dist(parent)
    if dist.kind != "Beta" or parent is not (prob.owner.inputs[0] if padded else prob):
        return None
    alpha, beta = constant(dist.values["alpha"]), constant(dist.values["beta"])
    return None if alpha is None or beta is None else alpha.astype(float) / (alpha + beta)


def describe_priors(
    model: pm.Model, variables: Sequence[SpikeAndSlabVariable], *, all_others: bool = False
) -> dict[str, str]:
    """The variables' priors as text, then their hyperpriors or those of all other variables."""
    describer = Describer({variable: name for name, variable in model.named_vars.items()})
    texts = {}
    for variable in variables:
        parameter = variable.indicator.owner.inputs[-1]
        by_size = variable.inclusion_prob is None
        prob = parameter.name if by_size else describer.expression(parameter)
        slab, null = describer.dist(read_dist(variable.slab)), describer.expression(variable.null)
        texts[variable.name] = f"SpikeAndSlab(slab={slab}, inclusion_prob={prob}, null={null})"
    parts = {part for variable in variables for part in (variable.indicator, variable.slab)}
    behind = random_ancestors([variable.variable for variable in variables], model.observed_RVs)
    others = (rv for rv in model.free_RVs if rv not in parts and (all_others or rv in behind))
    return texts | {rv.name: describer.dist(read_dist(rv)) for rv in others}
