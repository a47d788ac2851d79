"""One subset of the terms as a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.arguments import IntArray
from pymc_bftest.errors import InputError
from pymc_bftest.model.editing import ModelEditor
from pymc_bftest.model.partitions import atoms_of
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.marginals.slabs import ConjugateSlab
from pymc_bftest.selection.problem import SelectionProblem

#: The standard deviation of the normal that replaces a flat prior, in the outcome's own spread.
WIDE = 10.0


def subset_model(problem: SelectionProblem, terms: IntArray) -> pm.Model:
    """``terms`` are counted among the candidates."""
    design = problem.design
    if design.from_pymc:
        return _with_indicators_set(problem, terms)
    rows = np.append(np.arange(1, design.fixed), problem.space.columns_of(terms))
    rows = rows[design.columns.iloc[rows - 1].to_numpy().argsort()]
    labels = [str(label) for label in design.columns.index[rows - 1]]
    offset = 0.0 if design.offset is None else design.offset
    gaussian, spread = design.family == "gaussian", float(np.std(design.y - offset))
    with pm.Model(coords={"column": labels} if labels else None) as model:
        noise = pm.LogNormal("sigma", np.log(spread) - 1, WIDE / 2) if gaussian else 1.0
        if problem.intercept_prior is not None:
            level = problem.intercept_prior.variable("level")
        else:
            level = pm.Normal("level", _typical_level(design), WIDE * (spread if gaussian else 1))
        predictor, intercept = level + offset, level
        if labels:
            assert isinstance(problem.slab, ConjugateSlab)
            coef = problem.slab.to_pymc(design, rows, noise)
            predictor = predictor + (design.Z[rows].T * design.scale[rows]) @ coef
            intercept = intercept - design.centre[rows] @ coef
        pm.Deterministic("intercept", intercept)
        _observe(design, predictor, noise)
    return model


def _typical_level(design: DesignMatrix) -> float:
    mean, shift = np.average([design.y, design.row_offsets], axis=1, weights=design.weights)
    return float(design.glm.link(mean) - shift)


def _observe(design: DesignMatrix, predictor: Any, noise: Any) -> None:
    name, y, weights = design.outcome.replace("/", " over "), design.y, design.weights
    if name in {*pm.modelcontext(None).named_vars, "column"}:
        name += "_observed"
    repeats = 1.0 if weights is None else weights
    if design.family == "gaussian":
        sigma = noise if weights is None else noise / np.sqrt(weights)
        pm.Normal(name, predictor, sigma, observed=y)
    elif weights is None and design.family == "logistic":
        pm.Bernoulli(name, logit_p=predictor, observed=y.astype(int))
    elif weights is not None and (weights != weights.round()).any():
        raise InputError("Fractional weights give no distribution for the outcome, so no model.")
    elif design.family == "logistic":
        pm.Binomial(name, repeats, logit_p=predictor, observed=(y * repeats).round().astype(int))
    else:  # the total of repeated counts carries the same information as the counts
        pm.Poisson(name, repeats * pm.math.exp(predictor), observed=(y * repeats).astype(int))


def _with_indicators_set(problem: SelectionProblem, terms: IntArray) -> pm.Model:
    """The user's own model, with exactly these terms in."""
    if problem.source is None:
        raise InputError(
            "A saved, pickled or rescaled selection does not hold its PyMC model. Call "
            "bft.select(model) again, and to_model on that result."
        )
    editor, first = ModelEditor(problem.source), 0
    for variable in atoms_of(problem.source):
        pattern = np.isin(first + np.arange(variable.n_groups), terms)
        editor.determine(variable.indicator.name, pattern.reshape(shape_of(variable.indicator)))
        first += variable.n_groups
    return editor.finish()
