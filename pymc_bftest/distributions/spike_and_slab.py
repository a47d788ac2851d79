"""A prior with an atom at the null."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution, SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size, convert_dims, shape_from_dims
from pymc.util import check_dist_not_registered
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.random.op import RandomVariable

from pymc_bftest.arguments import IntArray
from pymc_bftest.distributions.atom_ops import SpikeAndSlabRV, SubsetRV, independent_indicators
from pymc_bftest.distributions.nonlocal_priors import as_parameter
from pymc_bftest.distributions.reading import SLAB
from pymc_bftest.errors import ImproperPriorError, InputError
from pymc_bftest.model.compat import mark
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.model_priors import ModelPrior
from pymc_bftest.tabular import labelled


class SpikeAndSlab(Distribution):
    r"""A variable that equals ``null`` exactly, or else is drawn from ``slab``.

    .. math:: x \sim (1 - w) \, \delta_{\text{null}} + w \cdot \text{slab}

    In a model it adds the free variables ``<name>_included`` (0 or 1) and ``<name>_slab``, and
    returns the deterministic ``<name>``. Plain ``pm.sample()`` samples it, and `inclusion` reads
    the result.

    Parameters
    ----------
    slab : unnamed distribution
        Any proper, continuous, scalar ``.dist()``. Its parameters may be random.
    inclusion_prob : tensor_like or model prior, default 0.5
        :math:`w`, for each element or each group. A Beta variable, or one of
        `pymc_bftest.model_priors`, corrects for multiplicity.
    null : tensor_like, default 0
    groups : array_like, optional
        A label for each element. Elements with the same label share one indicator, and the
        indicators follow the order in which the labels first appear.
    shape, dims, observed
        As for any PyMC distribution.
    initval : array_like, optional
        Elements equal to ``null`` start excluded.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     b = bft.SpikeAndSlab("b", pm.Normal.dist(0, 1), groups=["age", "site", "site"])
    >>> model.free_RVs, model.coords["b_group"]
    ([b_included, b_slab], ('age', 'site'))
    """

    rv_type = SpikeAndSlabRV
    rv_op = SpikeAndSlabRV.rv_op

    def __new__(
        cls,
        name: str,
        slab: Any,
        inclusion_prob: Any = 0.5,
        null: Any = 0,
        *,
        groups: Any = None,
        shape: Any = None,
        size: Any = None,
        dims: Any = None,
        initval: Any = None,
        observed: Any = None,
    ) -> Tensor:
        if observed is not None:
            options = {"shape": shape, "size": size, "dims": dims, "observed": observed}
            return super().__new__(cls, name, slab, inclusion_prob, null, groups=groups, **options)
        model, dims = pm.modelcontext(None), convert_dims(dims)
        _check_slab(name, slab)
        if dims:
            by_element = {"null": null, "groups": groups, "inclusion_prob": inclusion_prob}
            _check_order(name, by_element, model.coords.get(dims[-1]))
        null = as_parameter("null", null)
        prob = None if isinstance(inclusion_prob, ModelPrior) else _probability(inclusion_prob)
        shape = size if shape is None else shape
        if shape is None and dims is not None:
            shape = shape_from_dims(dims, model)
        if shape is None:
            per_element = prob if groups is None else pt.zeros(np.shape(groups))
            shape = pt.broadcast_shape(slab, null, 0 if per_element is None else per_element)
        slab = change_dist_size(slab, shape)
        _check_fit(name, "null", null, shape_of(slab))

        index, indicator_dims = _grouping(model, name, groups, slab, dims, flat=prob is None)
        indicator_shape = slab.shape if index is None else (int(index.max()) + 1,)
        indicator = _indicators(name, inclusion_prob, prob, indicator_shape)
        starts = (None, None) if initval is None else _starts(initval, slab, null, index)
        model.register_rv(indicator, f"{name}_included", dims=indicator_dims, initval=starts[0])
        model.register_rv(slab, f"{name}_slab", dims=dims, initval=starts[1])
        mark(slab, SLAB)
        included = indicator if index is None else pt.take(indicator, pt.constant(index))
        return pm.Deterministic(name, pt.switch(included, slab, null), dims=dims)

    @classmethod
    def dist(
        cls, slab: Any, inclusion_prob: Any = 0.5, null: Any = 0, groups: Any = None, **kwargs: Any
    ) -> Tensor:
        """The distribution of independent elements, for draws, densities, CDFs and quantiles."""
        if groups is not None or isinstance(inclusion_prob, ModelPrior):
            raise InputError(
                "groups and model priors tie elements together, which only an unobserved "
                'bft.SpikeAndSlab("name", ...) in a model can do. Give inclusion_prob as a number.'
            )
        _check_slab("SpikeAndSlab", slab)
        params = [slab, _probability(inclusion_prob), as_parameter("null", null)]
        return super().dist(params, **kwargs)


def _check_slab(name: str, slab: Any) -> None:
    op = getattr(getattr(slab, "owner", None), "op", None)
    example = "such as pm.Normal.dist(0, 1)"
    if not isinstance(op, RandomVariable | SymbolicRandomVariable):
        raise InputError(f"The slab of '{name}' must be a .dist(), {example}, not {slab!r}.")
    try:
        check_dist_not_registered(slab)
    except ValueError as error:
        raise InputError(
            f"The slab of '{name}' is the model's variable '{slab.name}'. Pass a .dist(), "
            f"{example}."
        ) from error
    if (dist := read_dist(slab)).improper:
        raise ImproperPriorError(
            f"The slab of '{name}' is flat, so the odds of inclusion are arbitrary. Give it a "
            f"proper prior on the scale of effects you expect, {example}."
        )
    if op.ndim_supp or dist.discrete or any(p.family and p.family.has_atoms for p in dist.parts()):
        raise InputError(
            f"The slab of '{name}' must be continuous and scalar, {example}. For an array, pass "
            "shape or dims to SpikeAndSlab."
        )


def _probability(value: Any) -> Tensor:
    prob = as_parameter("inclusion_prob", value)
    if isinstance(prob, pt.TensorConstant) and not np.all((prob.data >= 0) & (prob.data <= 1)):
        raise InputError(f"inclusion_prob must lie between 0 and 1, not {value!r}.")
    return prob


def _check_fit(name: str, argument: str, value: Tensor, shape: tuple[int, ...]) -> None:
    given = shape_of(value)
    pairs = zip(given[::-1], shape[::-1], strict=False)
    if len(given) > len(shape) or any(length not in (1, wanted) for length, wanted in pairs):
        raise InputError(
            f"{argument} of '{name}' has shape {given}, which does not broadcast to {shape}. "
            "Give one value, or one for each element (for inclusion_prob, each group)."
        )


def _check_order(name: str, arguments: dict[str, Any], coords: Any) -> None:
    """Values go by position, so a Series must not have the same labels in another order."""
    for argument, values in arguments.items():
        if isinstance(values := labelled(argument, values), pd.Series) and coords is not None:
            labels = values.index
            numbered = labels.equals(pd.RangeIndex(len(labels)))
            if not numbered and set(labels) == set(coords) and list(labels) != list(coords):
                raise InputError(
                    f"{argument} of '{name}' has the labels of dims in another order. Put it in "
                    "their order with .reindex(), or match by position with .to_numpy()."
                )


def _grouping(
    model: pm.Model, name: str, groups: Any, slab: Tensor, dims: Any, *, flat: bool
) -> tuple[IntArray | None, Any]:
    """Each element's place in a vector of indicators, or None if the shapes agree; their dims."""
    shape = shape_of(slab)
    if groups is None:
        if flat and len(shape) != 1:
            return np.arange(np.prod(shape, dtype=int)).reshape(shape), None
        return None, dims
    labels = np.asarray(groups, dtype=object)
    _check_fit(name, "groups", pt.zeros(labels.shape), shape)
    index, unique = pd.factorize(np.broadcast_to(labels, shape).ravel())
    if (index < 0).any():
        raise InputError(f"groups of '{name}' has a missing label. Give every element a label.")
    dim = f"{model.name_for(name)}_group"
    model.add_coord(dim, unique.tolist())
    return index.reshape(shape), (dim,)


def _indicators(name: str, prior: Any, prob: Tensor | None, shape: Any) -> Tensor:
    counts = shape_of(pt.zeros(shape))
    if prob is None:
        log_prior = pt.constant(prior.log_size_prior(*counts), name=prior.describe(*counts))
        if (np.diff(np.flatnonzero(log_prior.data > -np.inf)) > 1).any():
            raise InputError(
                f"The model prior of '{name}' leaves a gap between the sizes it allows, which the "
                "sampler could not cross. Give every size in between some weight."
            )
        return SubsetRV.rv_op(log_prior)
    _check_fit(name, "inclusion_prob", prob, counts)
    rng = pt.random.shared_rng(seed=None)
    size = pm.pytensorf.resolve_shapes([pt.as_tensor(length) for length in shape])
    return independent_indicators(prob, size=size, rng=rng, return_next_rng=True)[1]


def _starts(initval: Any, slab: Tensor, null: Tensor, index: IntArray | None) -> tuple[Any, Any]:
    """Initial values of the indicators and of the slab."""
    if isinstance(initval, str):
        return initval, initval
    if not isinstance(null, pt.TensorConstant):
        raise InputError("initval needs a constant null. Use pm.sample(initvals=...) instead.")
    values = np.broadcast_to(as_parameter("initval", initval).data, shape_of(slab))
    included = values != null.data
    centre = pm.draw(pm.distributions.distribution.support_point(slab), random_seed=0)
    groups = included if index is None else np.bincount(index.ravel(), included.ravel()) > 0
    return groups.astype("int8"), np.where(included, values, centre)
