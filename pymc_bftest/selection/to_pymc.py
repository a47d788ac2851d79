"""One subset of the terms as a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.distributions import Moment
from pymc_bftest.distributions.reading import spike_and_slab_variables
from pymc_bftest.errors import InputError
from pymc_bftest.model.editing import ModelEditor
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.selection.data.design_matrix import Design
from pymc_bftest.selection.problem import Problem
from pymc_bftest.selection.quadratic import factorise
from pymc_bftest.selection.slabs import JZS, GPrior, HyperG, Independent
from pymc_bftest.tabular import listed

#: The standard deviation of what stands in for a flat prior, in the outcome's own spread.
WIDE = 10.0


def subset_model(problem: Problem, terms: IntArray) -> pm.Model:
    """``terms`` are counted among the candidates."""
    design = problem.design
    if not design.has_intercept:
        return _with_indicators_set(problem, terms)
    rows = np.append(np.arange(1, design.fixed), problem.space.columns_of(terms))
    rows = rows[design.columns.iloc[rows - 1].to_numpy().argsort()]
    labels = [str(label) for label in design.columns.index[rows - 1]]
    offset = 0.0 if design.offset is None else design.offset
    gaussian, spread = design.family == "gaussian", float(np.std(design.y - offset))
    with pm.Model(coords={"column": labels} if labels else None) as model:
        noise = pm.LogNormal("sigma", np.log(spread) - 1, WIDE / 2) if gaussian else 1.0
        if problem.intercept_prior is not None:
            level = _independent("level", problem.intercept_prior, 1.0)
        else:
            level = pm.Normal("level", _typical_level(design), WIDE * (spread if gaussian else 1))
        predictor, intercept = level + offset, level
        if labels:
            coef = _coefficients(problem, rows, noise)
            predictor = predictor + (design.Z[rows].T * design.scale[rows]) @ coef
            intercept = intercept - design.centre[rows] @ coef
        pm.Deterministic("intercept", intercept)
        _observe(design, predictor, noise)
    return model


def _typical_level(design: Design) -> float:
    offset = np.zeros(design.n) if design.offset is None else design.offset
    mean, shift = (np.average(values, weights=design.weights) for values in (design.y, offset))
    if design.family != "gaussian":
        mean = np.log(mean / (1 - mean) if design.family == "logistic" else mean)
    return float(mean - shift)


def _independent(name: str, prior: Independent, unit: Any, **dims: str) -> Any:
    if prior.order:
        return Moment(name, mu=0, sigma=prior.sigma * unit, order=prior.order, **dims)
    return pm.Normal(name, 0, prior.sigma * unit, **dims)


def _coefficients(problem: Problem, rows: IntArray, noise: Any) -> Any:
    design, slab = problem.design, problem.slab
    if isinstance(slab, Independent):
        return _independent("coef", slab, noise / design.scale[rows], dims="column")
    if isinstance(slab, GPrior):
        g = slab.typical_g(design.total_weight)
    elif isinstance(slab, JZS):
        g = pm.InverseGamma("g", alpha=0.5, beta=slab.typical_g(design.total_weight) / 2)
    else:
        assert isinstance(slab, HyperG)
        # This is 1 - g / (1 + g).
        g = pm.Deterministic("g", 1 / pm.Beta("unshrunk", slab.a / 2 - 1, 1) - 1)
    root = _unit_root(design, rows) * noise * pm.math.sqrt(g)
    return pm.MvNormal("coef", mu=np.zeros(len(rows)), chol=root, dims="column")


def _unit_root(design: Design, rows: IntArray) -> FloatArray:
    """The Cholesky factor of the inverse information, in the user's units."""
    columns = design.Z[rows]
    information = (columns * design.null_weights) @ columns.T
    if np.isnan(factorise(information[None])[1][0]):
        names = listed(design.columns.index[rows - 1])
        raise InputError(f"The columns {names} are collinear, so they have no g-prior. Drop one.")
    return np.linalg.cholesky(np.linalg.inv(information)) / design.scale[rows, None]


def _observe(design: Design, predictor: Any, noise: Any) -> None:
    name, y, weights = design.outcome.replace("/", " over "), design.y, design.weights
    if name in {*pm.modelcontext(None).named_vars, "column"}:
        name += "_observed"
    repeats = 1.0 if weights is None else weights
    if design.family == "gaussian":
        pm.Normal(
            name, predictor, noise if weights is None else noise / np.sqrt(weights), observed=y
        )
    elif weights is None and design.family == "logistic":
        pm.Bernoulli(name, logit_p=predictor, observed=y.astype(int))
    elif weights is not None and (weights != weights.round()).any():
        raise InputError("Fractional weights give no distribution for the outcome, so no model.")
    elif design.family == "logistic":
        pm.Binomial(name, repeats, logit_p=predictor, observed=(y * repeats).round().astype(int))
    else:  # the total of repeated counts carries the same information as the counts
        pm.Poisson(name, repeats * pm.math.exp(predictor), observed=(y * repeats).astype(int))


def _with_indicators_set(problem: Problem, terms: IntArray) -> pm.Model:
    if problem.source is None:
        raise InputError(
            "A saved, pickled or rescaled selection does not hold its PyMC model. Call "
            "bft.select(model) again, and to_model on that result."
        )
    editor, first = ModelEditor(problem.source), 0
    for variable in spike_and_slab_variables(problem.source):
        pattern = np.isin(first + np.arange(variable.n_groups), terms)
        editor.determine(variable.indicator.name, pattern.reshape(shape_of(variable.indicator)))
        first += variable.n_groups
    return editor.finish()
