"""Draws of the coefficients from the average over models, and what is computed from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse, special

from pymc_bftest.arguments import FloatArray, IntArray, as_floats, probability
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.selection.data.design_matrix import Design, vector
from pymc_bftest.selection.found import Found
from pymc_bftest.selection.problem import Problem
from pymc_bftest.selection.weighing import Weigher
from pymc_bftest.tabular import has_labels, labelled, require_same_rows

MOST_VALUES = 200_000_000
_INVERSE_LINKS = {"gaussian": np.positive, "logistic": special.expit, "poisson": np.exp}


@dataclass(frozen=True)
class Draws:
    """Independent draws. ``standardised`` has one row a draw and is on the design's scale."""

    problem: Problem
    models: IntArray
    standardised: sparse.csr_array
    noise: FloatArray

    @classmethod
    def of(cls, problem: Problem, found: Found, count: int, rng: np.random.Generator) -> "Draws":
        models = found.models[rng.permutation(systematic_resample(found.weights, count, rng))]
        noise, standardised = Weigher(problem.marginal, problem.space).draw(models, rng)
        return cls(problem, models, standardised, noise)

    def in_units(self) -> sparse.csc_array:
        return sparse.csc_array(self.standardised @ to_units(self.problem.design))

    def as_tree(self, chains: int, terms: IntArray) -> xr.DataTree:
        """``terms`` are positions in the design."""
        design, count = self.problem.design, len(self.models)
        columns = np.concatenate([np.arange(design.starts[j], design.starts[j + 1]) for j in terms])
        if count * len(columns) > MOST_VALUES:
            raise LimitError(
                f"{count:,} draws of {len(columns):,} coefficients are over the limit of "
                f"{MOST_VALUES:,} numbers. Name those you need, as in terms=sel.median_model."
            )
        values, marks = self.in_units(), self.problem.space.indicators(self.models)
        marks = sparse.hstack([np.ones((count, design.forced)), marks], format="csc")
        variables = {
            "coef": (["column"], values[:, columns].toarray()),
            "included": (["term"], marks[:, terms].astype(np.int8).toarray()),
            "size": ([], (self.models >= 0).sum(axis=1)),
        }
        if design.has_intercept:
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
        values = self.in_units()
        used, table = np.flatnonzero(np.diff(values.indptr)), np.zeros((values.shape[1], 3))
        for part in np.array_split(used, len(used) // 500 + 1):
            block = values[:, part].toarray()
            table[part] = np.column_stack(
                [block.std(axis=0), *np.quantile(block, _tails(prob), axis=0)]
            )
        return table

    def predict(
        self, X: Any, means: FloatArray, *, prob: float, observed: bool, weights: Any, offset: Any
    ) -> pd.DataFrame:
        design, rng = self.problem.design, np.random.default_rng([self.problem.settings.seed, 2])
        Z, labels = (design.Z, pd.RangeIndex(design.n)) if X is None else design.new_rows(X)
        n, index = len(labels), labels if has_labels(labels) else None
        weights, offset = labelled("weights", weights), labelled("offset", offset)
        if X is not None:
            require_same_rows(X=pd.DataFrame(index=labels), weights=weights, offset=offset)
        offset = _for_rows("offset", offset, design.offset, X, n, needed=True, neutral=0.0)
        needed = observed and design.family == "gaussian"
        given = weights is not None
        weights = _for_rows("weights", weights, design.weights, X, n, needed=needed, neutral=1.0)
        if (weights <= 0).any():
            raise InputError("weights must be positive.")
        weights = weights / design.mean_weight if given else weights
        used = np.unique(self.standardised.indices)
        coefficients, table = self.standardised[:, used].T.toarray(), np.empty((n, 4))
        for first in range(0, n, 500):
            rows = slice(first, first + 500)
            values = _INVERSE_LINKS[design.family](
                Z[used, rows].T @ coefficients + offset[rows, None]
            )
            table[rows, 0] = values.mean(axis=1)
            if observed:
                values = self._observations(values, weights[rows, None], rng)
            ends = np.quantile(values, _tails(prob), axis=1, method="inverted_cdf")
            table[rows, 1:] = np.column_stack([values.std(axis=1), *ends])
        if design.family == "gaussian":  # linear, so the averaged coefficients give it exactly
            table[:, 0] = means @ Z + offset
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


def _for_rows(
    name: str,
    given: Any,
    fitted: FloatArray | None,
    X: Any,
    n: int,
    *,
    needed: bool,
    neutral: float,
) -> FloatArray:
    if given is not None:
        return vector(name, np.full(n, as_floats(name, given)) if np.ndim(given) == 0 else given, n)
    if fitted is not None and X is None:
        return fitted
    if fitted is not None and needed:
        raise InputError(f"The fit had {name}, so pass {name}= for the new rows too.")
    return np.full(n, neutral)


def _tails(prob: float) -> list[float]:
    prob = probability("prob", prob)
    return [(1 - prob) / 2, (1 + prob) / 2]


def to_units(design: Design) -> sparse.csr_array:
    """Multiplies a row of coefficients on the design's scale into the user's units."""
    q, each = len(design.Z), np.arange(len(design.Z))
    entries = np.append(1 / design.scale, -design.centre / design.scale)
    return sparse.csr_array((entries, (np.tile(each, 2), np.append(each, 0 * each))), shape=(q, q))


def column_labels(design: Design) -> pd.Index:
    labels = design.columns.index
    return labels.astype(object).insert(0, "Intercept") if design.has_intercept else labels
