"""Draws of the coefficients from the average over models, and what is computed from them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray, as_floats, probability
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.numerics.indexing import runs
from pymc_bftest.numerics.machine import chunks
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.selection.data.design_matrix import DesignMatrix, vector
from pymc_bftest.selection.problem import SelectionProblem
from pymc_bftest.selection.search.correction import ImportanceCorrection
from pymc_bftest.selection.search.posterior import ModelPosterior
from pymc_bftest.tabular import has_labels, labelled, require_same_rows

MOST_DRAWN = 200_000_000


class CoefficientDraws:
    """Independent draws. ``standardised`` has one row a draw and is on the design's scale."""

    def __init__(
        self, problem: SelectionProblem, found: ModelPosterior, count: int, rng: np.random.Generator
    ) -> None:
        self.problem, self.means = problem, found.coefficients
        self.models = found.models[rng.permutation(systematic_resample(found.weights, count, rng))]
        sampler = ImportanceCorrection(problem.marginal, problem.space, rng)
        self.noise, self.standardised = sampler.draw(self.models)

    def in_units(self) -> sparse.csc_array:
        return sparse.csc_array(self.standardised @ to_units(self.problem.design))

    def as_tree(self, chains: int, terms: IntArray) -> xr.DataTree:
        """``terms`` are positions in the design."""
        design, count = self.problem.design, len(self.models)
        columns = runs(design.starts[terms], np.diff(design.starts)[terms])
        if count * len(columns) > MOST_DRAWN:
            raise LimitError(
                f"{count:,} draws of {len(columns):,} coefficients are over the limit of "
                f"{MOST_DRAWN:,} numbers. Name those you need, as in terms=sel.median_model."
            )
        values, marks = self.in_units(), self.problem.space.indicators(self.models)
        marks = sparse.hstack([np.ones((count, design.forced)), marks], format="csc")
        variables = {
            "coef": (["column"], values[:, columns].toarray()),
            "included": (["term"], marks[:, terms].astype(np.int8).toarray()),
            "size": ([], (self.models >= 0).sum(axis=1)),
        }
        if not design.from_pymc:
            variables["intercept"] = ([], values[:, [0]].toarray()[:, 0])
        if design.family == "gaussian" and np.ptp(self.noise) > 0:
            variables["sigma"] = ([], self.noise)
        posterior = xr.Dataset(
            {
                name: (["chain", "draw", *dims], array.reshape(chains, -1, *array.shape[1:]))
                for name, (dims, array) in variables.items()
            },
            coords={
                "chain": np.arange(chains),
                "draw": np.arange(count // chains),
                "column": [str(label) for label in column_labels(design)[columns]],
                "term": [str(label) for label in design.terms.index[terms]],
            },
        )
        return xr.DataTree.from_dict({"posterior": posterior})

    def spread(self, prob: float) -> FloatArray:
        """For each column: the standard deviation and the ends of the equal-tailed interval."""
        values, tails = self.in_units(), _tails(prob)
        used, table = np.flatnonzero(np.diff(values.indptr)), np.zeros((values.shape[1], 3))
        for part in chunks(len(used), len(self.models)):
            block = values[:, used[part]].toarray()
            table[used[part]] = np.vstack([block.std(0), np.quantile(block, tails, axis=0)]).T
        return table

    def predict(
        self, X: Any, prob: float, observed: bool, weights: Any, offset: Any
    ) -> pd.DataFrame:
        design, rng = self.problem.design, np.random.default_rng([self.problem.settings.seed, 2])
        Z, labels = (design.Z, pd.RangeIndex(design.n)) if X is None else design.new_rows(X)
        n, index = len(labels), labels if has_labels(labels) else None
        weights, offset = labelled("weights", weights), labelled("offset", offset)
        if X is not None:
            require_same_rows(X=pd.DataFrame(index=labels), weights=weights, offset=offset)
            _require_given("offset", offset, design.offset)
            if observed and design.family == "gaussian":
                _require_given("weights", weights, design.weights)
        offset = _by_row("offset", offset, design.row_offsets if X is None else np.zeros(n))
        usual = design.row_weights if X is None else np.ones(n)
        weights = _by_row("weights", weights, usual * design.mean_weight) / design.mean_weight
        if (weights <= 0).any():
            raise InputError("weights must be positive.")
        used = np.unique(self.standardised.indices)
        coefficients, table = self.standardised[:, used].T.toarray(), np.empty((n, 4))
        for rows in chunks(n, len(self.models)):
            values = design.glm.inverse_link(Z[used, rows].T @ coefficients + offset[rows, None])
            table[rows, 0] = values.mean(axis=1)
            if observed:
                values = self._observations(values, weights[rows, None], rng)
            ends = np.quantile(values, _tails(prob), axis=1, method="inverted_cdf")
            table[rows, 1:] = np.column_stack([values.std(axis=1), *ends])
        if design.family == "gaussian":  # linear, so the averaged coefficients give it exactly
            table[:, 0] = self.means @ Z + offset
        return pd.DataFrame(table, columns=["mean", "sd", "lower", "upper"], index=index)

    def _observations(
        self, means: FloatArray, weights: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        family = self.problem.design.family
        if family == "gaussian":
            return rng.normal(means, self.noise / np.sqrt(weights))
        if family == "poisson":
            return rng.poisson(np.minimum(means, 1e18)).astype(float)
        trials = np.ceil(weights).astype(np.int64)
        return rng.binomial(trials, means) / trials


def _require_given(name: str, given: Any, fitted: FloatArray | None) -> None:
    if given is None and fitted is not None:
        raise InputError(f"The fit had {name}, so pass {name}= for the new rows too.")


def _by_row(name: str, given: Any, default: FloatArray) -> FloatArray:
    if given is None:
        return default
    n = len(default)
    return vector(name, np.full(n, as_floats(name, given)) if np.ndim(given) == 0 else given, n)


def _tails(prob: float) -> list[float]:
    prob = probability("prob", prob)
    return [(1 - prob) / 2, (1 + prob) / 2]


def to_units(design: DesignMatrix) -> sparse.csr_array:
    """Multiplies a row of coefficients on the design's scale into the user's units."""
    q, each = len(design.Z), np.arange(len(design.Z))
    entries = np.append(1 / design.scale, -design.centre / design.scale)
    return sparse.csr_array((entries, (np.tile(each, 2), np.append(each, 0 * each))), shape=(q, q))


def column_labels(design: DesignMatrix) -> pd.Index:
    labels = design.columns.index
    return labels if design.from_pymc else labels.astype(object).insert(0, "Intercept")
