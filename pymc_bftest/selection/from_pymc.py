"""Reads a PyMC regression with `SpikeAndSlab` coefficients, priors and units as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_bftest.arguments import FloatArray, as_floats
from pymc_bftest.distributions.inclusion_priors import describe_priors
from pymc_bftest.distributions.labels import element_labels, group_labels
from pymc_bftest.distributions.reading import SpikeAndSlabVariable, spike_and_slab_variables
from pymc_bftest.errors import InputError, UnsupportedModelError
from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.describe import Describer
from pymc_bftest.model.dists import Dist, constant, random_parents, read_dist
from pymc_bftest.model.editing import ModelEditor
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.model.structure.affine import affine_form
from pymc_bftest.selection.data.design_matrix import Design, read_outcome
from pymc_bftest.selection.encoding import Table
from pymc_bftest.selection.laplace import ColumnPriors
from pymc_bftest.selection.problem import Problem, Settings
from pymc_bftest.selection.pymc_priors import coefficient_prior, noise_prior, refusal, subset_prior
from pymc_bftest.selection.quadratic import factorise
from pymc_bftest.tabular import listed

_FAMILIES = {"Normal": "gaussian", "Bernoulli": "logistic", "Binomial": "logistic"}
_FAMILIES |= {"Poisson": "poisson"}


def read_model(given: Any, settings: Settings) -> Problem:
    model = as_pymc_model(given)
    variables = spike_and_slab_variables(model)
    if not variables:
        raise InputError(
            "This model has no bft.SpikeAndSlab variable, so nothing is to be selected."
        )
    if model.potentials:
        raise refusal(f"The Potential {model.potentials[0].name!r} is not part of a regression")
    if len(model.observed_RVs) != 1:
        raise refusal(
            f"select needs one observed variable, and there are {len(model.observed_RVs)}"
        )
    observed = model.observed_RVs[0]
    dist = read_dist(observed)
    if dist.kind not in _FAMILIES or dist.partial:
        raise refusal(f"{observed.name!r} is not a complete {', '.join(_FAMILIES)} variable")
    family, data = _FAMILIES[dist.kind], constant_values([model.rvs_to_values[observed]])[0]
    y = as_floats(repr(observed.name), data).ravel()

    others = _other_coefficients(model, variables, _linear_predictor(dist))
    rvs = [*others, *(variable.slab for variable in variables)]
    matrix, offset = _matrix(model, variables, rvs, data.shape)
    means, sigmas, orders = np.hstack([coefficient_prior(model, rv, rv in others) for rv in rvs])
    fixed = matrix.shape[1] - sum(variable.groups.size for variable in variables)
    labels = [label for rv in others for label in element_labels(model, rv.name, shape_of(rv))]
    terms = [*labels, *(label for v in variables for label in group_labels(model, v))]
    labels += [label for v in variables for label in element_labels(model, v.name, v.groups.shape)]
    firsts = np.cumsum([fixed, *(variable.n_groups for variable in variables)])
    groups = (first + v.groups.ravel() for first, v in zip(firsts, variables, strict=False))
    term_of = np.concatenate([np.arange(fixed), *groups])
    order = np.argsort(term_of, kind="stable")
    scale = np.sqrt((matrix**2).mean(axis=0))[order]
    scale[scale == 0] = 1.0
    Z = np.ascontiguousarray((matrix[:, order] / scale).T)
    _refuse_unidentified(Z[np.isinf(sigmas)], [labels[j] for j in np.flatnonzero(np.isinf(sigmas))])

    weights = noise = None
    if family == "gaussian":
        reach = y - offset - matrix @ means
        noise, weights = noise_prior(model, dist, data.shape, y - offset, reach, rvs)
    else:
        if dist.kind == "Binomial":
            if (trials := constant(dist.values["n"])) is None:
                raise refusal(f"The number of trials of {observed.name!r} is random")
            weights = np.broadcast_to(trials, data.shape).ravel().astype(float)
            y = y / np.where(y == 0, 1, np.maximum(weights, 0.5))
        y = read_outcome(observed.name, y, len(y), family, weights)[0]
    design = Design(
        Z=Z,
        centre=np.zeros(len(Z)),
        scale=scale,
        columns=pd.Series(order, index=pd.Index(labels)[order]),
        terms=pd.Series(np.arange(len(terms)), index=terms),
        starts=np.searchsorted(term_of[order], np.arange(len(terms) + 1)),
        forced=fixed,
        heredity=np.empty((0, 2), dtype=np.intp),
        family=family,
        outcome=observed.name,
        y=y,
        weights=weights,
        offset=offset if offset.any() else None,
        encoder=Table(widths=pd.Series(1, index=labels[fixed:]), levels={}),
        noise=noise,
    )
    priors = ColumnPriors(
        means=means[order] * scale,
        sigmas=sigmas[order] * scale,
        orders=orders[order].astype(np.intp),
        words=_words(model, variables),
    )
    return Problem(
        design=design,
        slab=priors,
        intercept_prior=None,
        subset_prior=subset_prior(variables, observed),
        settings=settings,
        notes=(),
        source=model,
    )


def _operation(expression: Any) -> tuple[str, Sequence[Any]]:
    """The name of an elementwise operation and its inputs, looking through named copies."""
    while expression.owner is not None:
        op, inputs = expression.owner.op, expression.owner.inputs
        name = type(getattr(op, "scalar_op", op)).__name__
        if name not in ("ViewOp", "Identity", "Cast"):
            return name, inputs
        expression = inputs[0]
    return "", ()


def _linear_predictor(dist: Dist) -> Any:
    def logarithm(expression: Any) -> Any:
        name, inputs = _operation(expression)
        if name == "Mul":
            return sum(map(logarithm, inputs))
        return inputs[0] if name == "Exp" else pm.math.log(expression)

    if dist.kind == "Normal":
        return dist.values["mu"]
    if dist.kind == "Poisson":
        return logarithm(next(iter(dist.values.values())))
    name, inputs = _operation(dist.values["p"])
    if name != "Sigmoid":
        raise refusal(f"{dist.rv.name!r} is not written with logit_p= or pm.math.sigmoid")
    return inputs[0]


def _other_coefficients(
    model: pm.Model, variables: list[SpikeAndSlabVariable], predictor: Any
) -> list[Any]:
    parents = random_parents([predictor], [variable.variable for variable in variables])
    for variable in variables:
        if variable.indicator in parents or variable.slab in parents:
            raise refusal(f"The indicator or the slab of {variable.name!r} is used on its own")
        if (null := constant(variable.null)) is None or null.any():
            raise refusal(f"The null of {variable.name!r} is not 0")
    return [rv for rv in model.free_RVs if rv in parents]


def _matrix(
    model: pm.Model, variables: list[SpikeAndSlabVariable], rvs: list[Any], shape: tuple[int, ...]
) -> tuple[FloatArray, FloatArray]:
    """The predictor's design matrix and offset, with every term switched in."""
    editor = ModelEditor(model)
    for variable in variables:
        editor.determine(variable.indicator.name, np.ones(shape_of(variable.indicator)))
    full = editor.finish()
    density, predictor = ModelDensity(full), _linear_predictor(read_dist(full.observed_RVs[0]))
    try:
        form = affine_form(density, predictor, [rv.name for rv in rvs])
    except UnsupportedModelError as error:
        raise refusal(f"The predictor is not linear: {str(error).rstrip('.')}") from error
    rows = np.broadcast_to(np.arange(np.prod(form.shape, dtype=int)).reshape(form.shape), shape)
    point = np.zeros(density.dim)
    matrix, offset = form.design(point).toarray(), form.offset(point[None])[0]
    name = f"The predictor of {model.observed_RVs[0].name!r}"
    return as_floats(name, matrix[rows.ravel()]), as_floats(name, offset[rows.ravel()])


def _refuse_unidentified(columns: FloatArray, labels: list[str]) -> None:
    if np.isnan(factorise((columns @ columns.T)[None])[1][0]):
        raise InputError(f"{listed(labels)} are collinear and flat. Give them proper priors.")


def _words(model: pm.Model, variables: list[SpikeAndSlabVariable]) -> str:
    describer = Describer({variable: name for name, variable in model.named_vars.items()})
    parts = {rv for variable in variables for rv in (variable.indicator, variable.slab)}
    rest = {rv.name: describer.dist(read_dist(rv)) for rv in model.free_RVs if rv not in parts}
    priors = describe_priors(model, variables) | rest
    return "the model's own, " + "; ".join(f"{name} ~ {text}" for name, text in priors.items())
