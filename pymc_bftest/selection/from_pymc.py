"""Reads a PyMC regression with `SpikeAndSlab` coefficients, priors and units as they are."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

from pymc_bftest.arguments import FloatArray, as_floats
from pymc_bftest.distributions import reading as names
from pymc_bftest.distributions.inclusion_priors import describe_priors
from pymc_bftest.errors import InputError, UnsupportedModelError
from pymc_bftest.model.batched import BatchedFunction, constant_values
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import Dist, constant, random_parents, read_dist
from pymc_bftest.model.editing import ModelEditor
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.ops import operation_name
from pymc_bftest.model.partitions import SpikeAndSlabVariable, atoms_of
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.model.structure.affine import affine_form
from pymc_bftest.model_priors import Bernoulli, BetaBinomial
from pymc_bftest.numerics.linalg import is_singular
from pymc_bftest.results.numbers import listed
from pymc_bftest.selection.data.design_matrix import DesignMatrix, read_outcome
from pymc_bftest.selection.data.encoding import Table
from pymc_bftest.selection.data.noise import KnownNoise, UnknownNoise
from pymc_bftest.selection.marginals.least_squares import LEAST_RSS
from pymc_bftest.selection.marginals.slabs import ColumnPriors
from pymc_bftest.selection.problem import SelectionProblem, SubsetPrior
from pymc_bftest.selection.search.posterior import Settings

type Atoms = list[SpikeAndSlabVariable]

_FAMILIES = {"Normal": "gaussian", "Bernoulli": "logistic", "Binomial": "logistic"}
_FAMILIES |= {"Poisson": "poisson"}


def read_model(given: Any, settings: Settings) -> SelectionProblem:
    model = as_pymc_model(given)
    variables = atoms_of(model)
    if not variables:
        raise InputError("This model has no bft.SpikeAndSlab variable, so nothing to select.")
    if model.potentials:
        raise _refusal(f"The Potential {model.potentials[0].name!r} is not part of a regression")
    if (count := len(model.observed_RVs)) != 1:
        raise _refusal(f"select needs one observed variable, and there are {count}")
    observed = model.observed_RVs[0]
    dist = read_dist(observed)
    if dist.kind not in _FAMILIES or dist.partial:
        raise _refusal(f"{observed.name!r} is not a complete {', '.join(_FAMILIES)} variable")
    family, data = _FAMILIES[dist.kind], constant_values([model.rvs_to_values[observed]])[0]
    y = as_floats(repr(observed.name), data).ravel()

    others = _other_coefficients(model, variables, _linear_predictor(dist))
    rvs = [*others, *(variable.slab for variable in variables)]
    matrix, offset = _matrix(model, variables, rvs, data.shape)
    means, sigmas, orders = np.hstack([_coefficient_prior(model, rv, rv in others) for rv in rvs])
    fixed = matrix.shape[1] - sum(variable.groups.size for variable in variables)
    labels = [text for v in others for text in names.element_labels(model, v.name, shape_of(v))]
    terms = labels + names.group_labels(model, variables)
    labels += names.variable_labels(model, variables)
    term_of = np.append(np.arange(fixed), fixed + names.group_numbers(variables))
    order = np.argsort(term_of, kind="stable")
    scale = np.sqrt((matrix**2).mean(axis=0))[order]
    scale[scale == 0] = 1.0
    Z = np.ascontiguousarray((matrix[:, order] / scale).T)
    flat = np.flatnonzero(np.isinf(sigmas))
    if is_singular(Z[flat] @ Z[flat].T):
        which = listed(labels[j] for j in flat)
        raise InputError(f"{which} are collinear and flat. Give them proper priors.")

    weights = noise = None
    if family == "gaussian":
        reach = y - offset - matrix @ means
        noise, weights = _noise_prior(model, dist, data.shape, y - offset, reach, rvs)
    else:
        if dist.kind == "Binomial":
            if (trials := constant(dist.values["n"])) is None:
                raise _refusal(f"The number of trials of {observed.name!r} is random")
            weights = np.broadcast_to(trials, data.shape).ravel().astype(float)
            y = y / np.where(y == 0, 1, np.maximum(weights, 0.5))
        y = read_outcome(observed.name, y, len(y), family, weights)[0]
    design = DesignMatrix(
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
    texts = describe_priors(model, variables, all_others=True).items()
    priors = ColumnPriors(
        means=means[order] * scale,
        sigmas=sigmas[order] * scale,
        orders=orders[order].astype(np.intp),
        words="the model's own, " + "; ".join(f"{name} ~ {text}" for name, text in texts),
    )
    return SelectionProblem(
        design=design,
        slab=priors,
        intercept_prior=None,
        subset_prior=_subset_prior(variables, observed),
        settings=settings,
        notes=(),
        source=model,
    )


def _operation(expression: Any) -> tuple[str, Sequence[Any]]:
    """The name of an elementwise operation and its inputs, looking through named copies."""
    while expression.owner is not None:
        name, inputs = operation_name(expression.owner.op), expression.owner.inputs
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
        raise _refusal(f"{dist.rv.name!r} is not written with logit_p= or pm.math.sigmoid")
    return inputs[0]


def _other_coefficients(model: pm.Model, variables: Atoms, predictor: Any) -> list[Any]:
    """The predictor's variables that have no indicator, such as an intercept."""
    parents = random_parents([predictor], [variable.variable for variable in variables])
    for variable in variables:
        if variable.indicator in parents or variable.slab in parents:
            raise _refusal(f"The indicator or the slab of {variable.name!r} is used on its own")
        if (null := constant(variable.null)) is None or null.any():
            raise _refusal(f"The null of {variable.name!r} is not 0")
    return [rv for rv in model.free_RVs if rv in parents]


def _matrix(
    model: pm.Model, variables: Atoms, rvs: list[Any], shape: tuple[int, ...]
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
        raise _refusal(f"The predictor is not linear: {str(error).rstrip('.')}") from error
    rows = np.broadcast_to(np.arange(np.prod(form.shape, dtype=int)).reshape(form.shape), shape)
    point = np.zeros(density.dim)
    matrix, offset = form.design(point).toarray(), form.offset(point[None])[0]
    name = f"The predictor of {model.observed_RVs[0].name!r}"
    return as_floats(name, matrix[rows.ravel()]), as_floats(name, offset[rows.ravel()])


def _refusal(cause: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{cause}, so select cannot integrate this model. Use pm.sample() and bft.inclusion."
    )


def _numbers(rv: Any, parameters: Iterable[Any]) -> FloatArray:
    """A row for each of these parameters of ``rv``, with a column for each element."""
    values = list(map(constant, parameters))
    if any(value is None for value in values):
        raise _refusal(f"The prior of {rv.name!r} has a random parameter")
    return np.array([np.broadcast_to(value, shape_of(rv)).ravel() for value in values], float)


def _coefficient_prior(model: pm.Model, rv: Any, always_in: bool) -> FloatArray:
    """Rows of means, sigmas and orders."""
    dist = read_dist(rv)
    family = dist.family if model.rvs_to_transforms[rv] is None else None
    if family is None or not (family.order or dist.kind in ("Normal", "Flat")):
        raise _refusal(f"The prior of {rv.name!r} is not a plain Normal or Moment")
    if family.improper:
        numbers = np.outer([0.0, np.inf, 0.0], np.ones(shape_of(rv)))
    else:
        order = dist.values.get(family.order, pm.math.constant(0))
        numbers = _numbers(rv, [dist.location, dist.scale, order])
    if not always_in and (family.improper or numbers[0].any()):
        raise _refusal(f"The slab {rv.name!r} is not a proper prior centred on 0")
    if not (numbers[1] > 0).all():
        raise InputError(f"The sigma of {rv.name!r} must be positive.")
    return numbers


def _subset_prior(variables: Atoms, observed: Any) -> SubsetPrior:
    p, first = sum(variable.n_groups for variable in variables), variables[0]
    if any(variable.log_model_prior is not None for variable in variables):
        if len(variables) > 1 or first.log_model_prior is None:
            raise _refusal("A prior from bft.model_priors covers only one of several variables")
        words = first.indicator.owner.inputs[-1].name
        return SubsetPrior(log_prior=first.log_model_prior, log_odds=np.zeros(p), words=words)
    probs = [constant(variable.inclusion_prob) for variable in variables]
    if any(prob is None for prob in probs):
        return _shared_probability(variables, observed, p)
    shapes = [shape_of(variable.indicator) for variable in variables]
    each = np.concatenate([np.ravel(v) for v in map(np.broadcast_to, probs, shapes)]).astype(float)
    if not ((each > 0) & (each < 1)).all():
        raise _refusal("An inclusion_prob is not above 0 and below 1")
    if np.ptp(each) == 0:
        return SubsetPrior.of(Bernoulli(float(each[0])), p)
    words = "each term in with its own probability, independently"
    return SubsetPrior(log_prior=np.zeros(p + 1), log_odds=special.logit(each), words=words)


def _shared_probability(variables: Atoms, observed: Any, p: int) -> SubsetPrior:
    """The beta-binomial prior that one Beta inclusion probability implies."""
    probs = [variable.inclusion_prob for variable in variables]
    shared, *more = random_parents(probs)
    dist, trial = read_dist(shared), np.array([0.2, 0.7])
    used = random_parents(read_dist(observed).values.values(), [v.variable for v in variables])
    if not more and not shared.ndim and shared not in used and dist.kind in ("Beta", "Uniform"):
        a, b = _numbers(shared, dist.values.values())[:, 0].tolist()
        values = BatchedFunction([shared], probs)(trial)
        same = all(np.allclose(each.T, trial, rtol=1e-12) for each in values)
        if same and (dist.kind == "Beta" or (a, b) == (0, 1)):
            return SubsetPrior.of(BetaBinomial(a, b) if dist.kind == "Beta" else BetaBinomial(), p)
    raise _refusal(
        f"The inclusion_prob {shared.name!r} is not one Beta variable shared by all terms"
    )


def _noise_prior(
    model: pm.Model,
    dist: Dist,
    shape: tuple[int, ...],
    outcome: FloatArray,
    from_prior_mean: FloatArray,
    coefficients: list[Any],
) -> tuple[KnownNoise | UnknownNoise, FloatArray | None]:
    """The prior of σ, and the observations' relative precisions if they differ."""
    expression = dist.values["sigma"]
    if (known := constant(expression)) is not None:
        if not (known > 0).all():
            raise InputError(f"The sigma of {dist.rv.name!r} must be positive.")
        sigma, weights = _typical_and_weights(np.log(np.broadcast_to(known, shape), dtype=float))
        return KnownNoise(sigma=float(np.exp(sigma))), weights
    rv, *more = random_parents([expression])
    if more or np.prod(shape_of(rv)) != 1 or rv in coefficients or read_dist(rv).discrete:
        raise _refusal(
            f"The sigma of {dist.rv.name!r} depends on more than one variable of its own"
        )
    if set(random_parents(rv.owner.inputs)) & set(model.basic_RVs):
        raise _refusal(f"The prior of {rv.name!r} has a random parameter")

    # log σ must be linear in the variable's logarithm (σ, σ², 1/σ²) or in the variable (log σ).
    trial, value = np.array([0.5, 1.0, 2.0, 5.0]), rv.type()
    as_value = (-1, *shape_of(rv))
    with np.errstate(all="ignore"):
        sigmas = BatchedFunction([rv], [expression])(trial.reshape(as_value))[0]
        logs = np.log([np.broadcast_to(row, shape).ravel() for row in sigmas])
    for logged, x in ((True, np.log(trial)), (False, trial)):
        slope = (logs[1, 0] - logs[0, 0]) / (x[1] - x[0])
        start = logs - slope * x[:, None]
        if slope != 0 and np.abs(start - start[0]).max() < 1e-9:
            (intercept, weights), is_logged = _typical_and_weights(start[0]), logged
            break
    else:
        raise _refusal(f"The sigma of {dist.rv.name!r} is not a multiple of a power of {rv.name!r}")
    log_density = BatchedFunction([value], [pm.logp(rv, value)])

    def log_prior(log_sigma: FloatArray) -> FloatArray:
        x = (log_sigma - intercept) / slope
        with np.errstate(all="ignore"):
            values = log_density((np.exp(x) if is_logged else x).reshape(as_value))[0].ravel()
        return np.nan_to_num(values, nan=-np.inf, neginf=-np.inf) + x * is_logged

    precisions = np.ones(len(outcome)) if weights is None else weights
    spread = float(precisions @ (outcome - np.average(outcome, weights=precisions)) ** 2)
    most = max(float(precisions @ outcome**2), float(precisions @ from_prior_mean**2)) or 1.0
    least = LEAST_RSS * (spread or most)
    return UnknownNoise.tabulate(rv.name, log_prior, len(outcome), least, 1e4 * most), weights


def _typical_and_weights(log_sigmas: FloatArray) -> tuple[float, FloatArray | None]:
    """The mean log σ, and the rows' precisions relative to it if they differ."""
    typical, log_sigmas = float(log_sigmas.mean()), log_sigmas.ravel()
    return typical, np.exp(2 * (typical - log_sigmas)) if np.ptp(log_sigmas) else None
