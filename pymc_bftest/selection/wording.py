"""Sentences on a selection's data, priors and method, for its notes and its report."""

import numpy as np

from pymc_bftest.numerics.linalg import COLLINEAR
from pymc_bftest.results.numbers import listed
from pymc_bftest.results.rendering import Block, Heading
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.problem import SelectionProblem

#: Printing lists this many factors and levels. A report lists the rest.
PRINTED_FACTORS, PRINTED_LEVELS = 10, 12
SCOPE = (
    "Inclusion probabilities are conditional on this list of candidates, the slab and the model "
    "prior. They concentrate on the true terms if the effects stay fixed as n grows, or, in a "
    "growing model space, if every effect stays above the order of sqrt(log p / n). Smaller "
    "effects, such as local alternatives, tend to be excluded. Average over models to predict; use "
    "the median model or a stated loss to select."
)


def remarks(problem: SelectionProblem) -> list[str]:
    """What a reader must know about the way the priors met these data."""
    remarks, design = [], problem.design
    if np.isfinite(problem.subset_prior.log_prior[problem.largest_size + 1 :]).any():
        remarks.append(
            f"With {design.n} observations, the model prior is cut off above "
            f"{problem.largest_size} candidate terms."
        )
    if len(design.heredity):
        remarks.append("An interaction is in only together with the terms that it contains.")
    if not (problem.slab.is_g_prior or design.from_pymc):
        units = ", in units of the noise's" if design.family == "gaussian" else ""
        remarks.append(
            f"The slab is for the effect of one standard deviation of each column{units}. "
            "coef is in the original units."
        )
    if problem.slab.is_g_prior and len(collinear := _collinear_columns(problem)):
        remarks.append(
            f"The columns {listed(collinear)} are collinear. A model that repeats a direction "
            "has no g-prior and gets probability 0; prior_inclusion does not allow for that."
        )
    return remarks


def _collinear_columns(problem: SelectionProblem) -> list[object]:
    design, Z = problem.design, problem.design.Z[1:]
    if len(Z) > min(design.n - 2, 200):
        return []
    squares = getattr(problem.marginal, "squares", None)  # spares a pass over many rows
    gram = Z @ Z.T if squares is None else squares.gram(np.arange(1, len(Z) + 1))
    values, vectors = np.linalg.eigh(gram / design.n)
    return list(design.columns.index[(np.abs(vectors[:, values < COLLINEAR]) > 1e-4).any(axis=1)])


def printed_levels(design: DesignMatrix) -> list[str]:
    more = "The other factors' levels are in levels." * (len(design.levels) > PRINTED_FACTORS)
    return [*_levels(design, PRINTED_FACTORS, PRINTED_LEVELS), more]


def all_levels(design: DesignMatrix) -> list[Block]:
    """A section of the report, if printing left some out."""
    levels = _levels(design, 1000, 300)
    return [] if levels == printed_levels(design)[:-1] else [Heading("Factors"), levels]


def _levels(design: DesignMatrix, factors: int, most: int) -> list[str]:
    """For the first ``factors`` factors. Dates and the like print as text, as they are saved."""
    return [
        f"Levels of {name}: "
        f"{listed((each if isinstance(each, int | float) else str(each) for each in found), most)}."
        for name, found in list(design.levels.items())[:factors]
    ]


def other_priors(problem: SelectionProblem) -> list[str]:
    """Of the intercept and the noise. A PyMC model lists them with its slab."""
    if problem.design.from_pymc:
        return []
    intercept = problem.intercept_prior.describe(0) if problem.intercept_prior else "flat"
    priors = [f"Intercept, at the predictors' means: {intercept}."]
    if problem.design.family == "gaussian":
        priors.append("Noise: Jeffreys' prior, proportional to 1/sigma.")
    return priors
