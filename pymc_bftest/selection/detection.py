"""What a design can and cannot tell apart: small effects, and terms that share one signal."""

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.cluster import hierarchy
from scipy.spatial import distance

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.selection.draws import CoefficientDraws
from pymc_bftest.selection.problem import SelectionProblem
from pymc_bftest.selection.search.posterior import ModelPosterior

#: Terms less probable than this are left out of the groups.
LEAST_INCLUSION = 0.01
MOST_TERMS_GROUPED = 500


def beta_min(draws: CoefficientDraws, model: IntArray) -> FloatArray:
    """√(2 log p) standard errors for each column: alone, and beside the terms of ``model``."""
    design, space = draws.problem.design, draws.problem.space
    mean = design.glm.inverse_link(draws.means @ design.Z + design.row_offsets)
    weights = design.row_weights * design.glm.variance(mean)
    if design.family == "gaussian":
        weights /= np.median(draws.noise) ** 2
    kept = space.model_columns(model)
    rows = (design.Z[kept] * weights) @ design.Z.T
    own = np.einsum("ij,ij,j->i", design.Z, design.Z, weights)
    inverse = np.linalg.inv(rows[:, kept] + np.diag(1e-12 * own[kept]))
    beside = np.maximum(own - np.einsum("ij,ij->j", rows, inverse @ rows), 1e-12 * own)
    beside[kept] = 1 / np.diag(inverse)
    alone = np.maximum(own - (design.Z @ weights) ** 2 / weights.sum(), 1e-12 * own)
    variances = 1 / np.column_stack([alone, beside])
    return np.sqrt(2 * np.log(max(space.p, 2)) * variances) / design.scale[:, None]


def signal_groups(
    problem: SelectionProblem, found: ModelPosterior, min_correlation: float
) -> pd.DataFrame:
    space, inclusion = problem.space, special.expit(found.log_odds)
    names = problem.design.terms.index[problem.design.forced :]
    terms = np.argsort(-inclusion, kind="stable")[:MOST_TERMS_GROUPED]
    terms = terms[inclusion[terms] >= LEAST_INCLUSION]
    rows = []
    if len(terms) > 1:
        correlation = _correlations(problem, terms)
        tree = hierarchy.linkage(distance.squareform(1 - correlation, checks=False), "complete")
        labels = hierarchy.fcluster(tree, 1 - min_correlation, "distance")
        marks = sparse.csc_array(space.indicators(found.models))
        for label in np.flatnonzero(np.bincount(labels) > 1):
            members, within = terms[labels == label], np.ix_(labels == label, labels == label)
            shares, weakest = inclusion[members], correlation[within]
            sampled = found.weights @ (marks[:, members].sum(axis=1) > 0)
            any_in = np.clip(sampled, shares[0], min(shares.sum(), 1))
            rows.append((tuple(names[members]), any_in, shares[0], shares.sum(), weakest.min()))
    columns = ["terms", "at_least_one", "largest_inclusion", "expected_number", "least_correlation"]
    table = pd.DataFrame(rows, columns=columns)
    return table.sort_values("at_least_one", ascending=False, ignore_index=True)


def _correlations(problem: SelectionProblem, terms: IntArray) -> FloatArray:
    """The largest absolute correlation between a column of one term and a column of the other."""
    design, space = problem.design, problem.space
    covariance = np.cov(design.Z[space.columns_of(terms)], aweights=design.weights)
    sds = np.sqrt(np.maximum(np.diag(covariance), TINY))
    correlation = np.minimum(np.abs(covariance) / np.outer(sds, sds), 1.0)
    firsts = np.cumsum(space.widths[terms]) - space.widths[terms]
    return np.maximum.reduceat(np.maximum.reduceat(correlation, firsts, axis=0), firsts, axis=1)
