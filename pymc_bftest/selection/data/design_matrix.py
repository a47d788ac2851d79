"""The data of a selection, standardised and in the order that the searches need."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray, as_floats
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.numerics.indexing import runs
from pymc_bftest.numerics.linalg import is_singular
from pymc_bftest.numerics.machine import CHUNK_ELEMENTS, TINY, chunks
from pymc_bftest.results import Record
from pymc_bftest.results.numbers import listed
from pymc_bftest.selection.data.encoding import Columns, Table
from pymc_bftest.selection.data.factors import Levels, factor_levels, refuse_misspelt_levels
from pymc_bftest.selection.data.formula import Formula
from pymc_bftest.selection.data.noise import KnownNoise, UnknownNoise


class GlmFamily(NamedTuple):
    link: Callable[[Any], Any]
    inverse_link: Callable[[Any], Any]
    #: Of one observation with this mean, with σ as 1.
    variance: Callable[[Any], Any]


FAMILIES = {
    "gaussian": GlmFamily(np.positive, np.positive, np.ones_like),
    "logistic": GlmFamily(special.logit, special.expit, lambda mean: mean * (1 - mean)),
    "poisson": GlmFamily(np.log, np.exp, np.positive),
}
MOST_PREDICTORS = 1_000_000
MOST_FORCED_COLUMNS = 2000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DesignMatrix(Record, saved_as="Design"):
    """Columns in this order: the intercept, the forced terms, the candidates."""

    #: One row a column: (original - centre) / scale.
    Z: FloatArray
    centre: FloatArray
    scale: FloatArray
    #: By label, the position in the user's order. The intercept is in neither.
    columns: pd.Series
    terms: pd.Series
    #: Term j has the rows ``starts[j]:starts[j + 1]`` of ``Z``.
    starts: IntArray
    #: How many of the terms are in every model.
    forced: int
    #: Rows of (child, parent), counted among the candidates.
    heredity: IntArray
    family: str
    outcome: str
    y: FloatArray
    weights: FloatArray | None
    offset: FloatArray | None
    encoder: Table | Formula
    #: What a Gaussian outcome's weights were divided by.
    mean_weight: float = 1.0
    #: The prior of σ, if it comes from a PyMC model.
    noise: KnownNoise | UnknownNoise | None = None

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def glm(self) -> GlmFamily:
        return FAMILIES[self.family]

    @property
    def row_weights(self) -> FloatArray:
        return np.ones(self.n) if self.weights is None else self.weights

    @property
    def row_offsets(self) -> FloatArray:
        return np.zeros(self.n) if self.offset is None else self.offset

    @property
    def total_weight(self) -> float:
        """The number of observations, counting trials and repeats."""
        return self.n if self.family == "gaussian" else float(self.row_weights.sum())

    @property
    def null_weights(self) -> FloatArray:
        """Each observation's information if all had the outcome's mean, with σ as 1."""
        return self.row_weights * self.glm.variance(np.average(self.y, weights=self.row_weights))

    @property
    def from_pymc(self) -> bool:
        """A PyMC model gets no added intercept; its other coefficients are the forced terms."""
        return not self.starts[0]

    @property
    def fixed(self) -> int:
        """How many columns are in every model."""
        return int(self.starts[self.forced])

    @property
    def shown_terms(self) -> IntArray:
        """The terms to report, in the user's order. A PyMC model reports only candidates."""
        order = self.terms.to_numpy().argsort()
        return order[order >= self.forced] if self.from_pymc else order

    @property
    def shown_columns(self) -> IntArray:
        """Their rows of ``Z``."""
        order = self.columns.to_numpy().argsort()
        return order[order >= self.fixed] if self.from_pymc else order + 1

    @property
    def levels(self) -> Levels:
        """Of each factor among the predictors."""
        encoder = self.encoder
        if isinstance(encoder, Table):
            return encoder.levels
        if encoder.coded_levels is None:  # format 1 holds only those of whole columns
            return {name: found for name, found in encoder.levels.items() if name != self.outcome}
        return encoder.coded_levels

    def new_rows(self, X: Any) -> tuple[FloatArray, pd.Index]:
        """``Z`` for new data, and the labels of their rows."""
        if isinstance(self.encoder, Formula) and self.encoder.in_written_order:
            self._require_same_coding(self.encoder)
        columns = self.encoder.columns(X)
        return self._standardised(columns.matrix), columns.rows

    def _require_same_coding(self, formula: Formula) -> None:
        matrix = formula.columns().matrix
        same = matrix.shape[1] == len(self.columns)
        if not (same and np.allclose(self._standardised(matrix), self.Z, atol=1e-6)):
            raise InputError(
                f"The formula {formula.formula!r} was read in another way when this result was "
                "saved. To predict new rows, run select again."
            )

    def _standardised(self, matrix: FloatArray) -> FloatArray:
        if not self.from_pymc:
            Z = _transposed(matrix, self.columns.to_numpy(), 1)
        elif np.ptp(self.Z[: self.fixed], axis=1).any():
            raise InputError(
                "This model has other predictors than those under SpikeAndSlab. For new rows, "
                "use to_model(), pm.set_data and pm.sample_posterior_predictive."
            )
        else:
            Z = _transposed(matrix, self.columns.to_numpy()[self.fixed :] - self.fixed, self.fixed)
            Z[: self.fixed] = self.Z[: self.fixed, :1] * self.scale[: self.fixed, None]
        return (Z - self.centre[:, None]) / self.scale[:, None]

    def positions(self, name: str, wanted: Any) -> IntArray:
        return term_positions(name, wanted, self.terms.index, self.terms.to_numpy().argsort())


def term_positions(name: str, wanted: Any, terms: pd.Index, by_number: IntArray) -> IntArray:
    """Where the ``wanted`` labels are in ``terms``. Integers that are no label count from 0."""
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        wanted = [] if wanted is None else [wanted]

    def position(label: Any) -> int:
        if pd.api.types.is_hashable(label) and not isinstance(label, bool | np.bool_):
            if label in terms:
                return int(terms.get_loc(label))
            if isinstance(label, str) and ":" in label:  # a:b is b:a
                for place, term in enumerate(terms):
                    if sorted(str(term).split(":")) == sorted(map(str.strip, label.split(":"))):
                        return place
            numbered = isinstance(label, int | np.integer) and terms.dtype.kind not in "iu"
            if numbered and 0 <= label < len(terms):
                return int(by_number[label])
        raise InputError(
            f"{name} names {label!r}, which is not among the terms: {listed(terms, 20)}."
        )

    return np.unique(np.array(list(map(position, wanted)), dtype=np.intp))


def build_design(
    columns: Columns,
    encoder: Table | Formula,
    y: Any,
    family: str,
    include: Any,
    weights: Any,
    offset: Any,
) -> tuple[DesignMatrix, list[str]]:
    """The design, and notes on how the data were read."""
    (n, q), p = columns.matrix.shape, len(columns.terms)
    if q > MOST_PREDICTORS:
        raise LimitError(
            f"There are {q:,} columns; the limit is {MOST_PREDICTORS:,}. Screen them first."
        )
    if n < 3:
        raise InputError(f"Selection needs at least 3 observations, not {n}.")
    weights = None if weights is None else _read_weights(weights, n)
    mean_weight = 1.0
    if weights is not None and family == "gaussian":  # σ absorbs the scale of the precisions
        mean_weight = float(weights.mean())
        weights /= mean_weight
    offset = None if offset is None else vector("offset", offset, n)
    outcome = "y" if getattr(y, "name", None) is None else str(y.name)
    y, notes = read_outcome(outcome, y, n, family, weights)
    if np.ptp(y) <= 1e-14 * np.abs(y).max() and (family != "poisson" or not y.any()):
        raise InputError(f"{outcome!r} is constant, so there is nothing to explain.")

    named = term_positions("include", include, columns.terms, np.arange(p))
    child, parent = columns.heredity.T
    forced = np.union1d(named, parent[np.isin(child, named)])
    if len(extra := np.setdiff1d(forced, named)):
        notes.append(f"{listed(columns.terms[extra])} is forced in too, as part of an interaction.")
    if len(forced) == p:
        raise InputError("There is no candidate term to select: give one that is not in include.")
    order = np.concatenate([forced, np.setdiff1d(np.arange(p), forced)])
    widths = columns.widths[order]
    column_order = runs((np.cumsum(columns.widths) - columns.widths)[order], widths)
    heredity = order.argsort()[columns.heredity] - len(forced)

    Z = _transposed(columns.matrix, column_order, 1)
    labels = columns.labels[column_order]
    centre, scale = _standardise(Z, labels, weights, n - 1 if family == "gaussian" else None)
    design = DesignMatrix(
        Z=Z,
        centre=centre,
        scale=scale,
        columns=pd.Series(column_order, index=labels),
        terms=pd.Series(order, index=columns.terms[order]),
        starts=np.cumsum(np.append(1, widths)),
        forced=len(forced),
        heredity=heredity[heredity[:, 1] >= 0],
        family=family,
        outcome=outcome,
        y=y,
        weights=weights,
        offset=offset,
        encoder=encoder,
        mean_weight=mean_weight,
    )
    _check_forced(design)
    return design, notes


def vector(name: str, values: Any, n: int) -> FloatArray:
    array = as_floats(name, values)
    if array.shape not in ((n,), (n, 1)):
        raise InputError(
            f"{name} must have one value for each of {n} rows, not shape {array.shape}."
        )
    return array.flatten()


def _read_weights(values: Any, n: int) -> FloatArray:
    weights = vector("weights", values, n)
    if (weights <= 0).any():
        raise InputError(
            f"weights must be positive, but the one at position {np.argmax(weights <= 0)} is not. "
            "To leave a row out, remove it."
        )
    return weights


def read_outcome(
    name: str, values: Any, n: int, family: str, weights: FloatArray | None
) -> tuple[FloatArray, list[str]]:
    notes = []
    if family == "logistic" and np.ndim(values) == 1:
        column = pd.Series(values)
        levels = factor_levels(column.to_frame("y")).get("y")
        if levels is not None and set(levels) != {0, 1} and not column.isna().any():
            refuse_misspelt_levels({name: levels}, column.to_frame(name))
            if len(levels) != 2:
                raise InputError(f"{name!r} must have two levels, not {listed(levels)}.")
            notes.append(f"The models are for the probability that {name!r} is {levels[1]!r}.")
            values = column == levels[1]
    y = vector(repr(name), values, n)
    if family == "logistic":
        successes = y if weights is None else y * weights
        whole = np.isin(y, (0, 1)) | (np.abs(successes - successes.round()) < 1e-6)
        if not (whole & (y >= 0) & (y <= 1)).all():
            raise InputError(
                f"For a logistic regression {name!r} must be 0 or 1, or a proportion with its "
                "number of trials given as weights."
            )
    if family == "poisson" and ((y < 0) | (y != y.round())).any():
        raise InputError(
            f"For a Poisson regression {name!r} must hold counts. For rates, give the counts and "
            "offset=np.log(exposure)."
        )
    return y, notes


def _transposed(matrix: FloatArray, order: IntArray, ones: int) -> FloatArray:
    """The columns in ``order`` as rows, below ``ones`` rows of 1. It is copied in cached tiles."""
    Z = np.ones((ones + len(order), len(matrix)))
    in_order = bool((np.diff(order) == 1).all())
    for rows in chunks(len(matrix), 1, 2048):
        for part in chunks(len(order), rows.stop - rows.start, CHUNK_ELEMENTS):
            Z[ones:][part, rows] = matrix[rows, part if in_order else order[part]].T
    return Z


def _standardise(
    Z: FloatArray, labels: pd.Index, weights: FloatArray | None, divisor: float | None
) -> tuple[FloatArray, FloatArray]:
    """Centre and scale all rows but the first, in place."""
    weights = np.ones(Z.shape[1]) if weights is None else weights
    centre, scale, total = np.zeros(len(Z)), np.ones(len(Z)), weights.sum()
    for part in chunks(len(Z) - 1, Z.shape[1], CHUNK_ELEMENTS):
        block = Z[1:][part]
        for _ in range(2):  # the second pass removes the rounding error of a large mean
            mean = block @ weights / total
            block -= mean[:, None]
            centre[1:][part] += mean
        scale[1:][part] = np.sqrt(np.square(block) @ weights / (divisor or total))
        block *= 1 / np.maximum(scale[1:][part, None], TINY)
    constant = ~(scale > 1e-14 * np.abs(centre)) | np.isinf(scale)
    if constant.any():
        raise InputError(
            f"{listed(labels[constant[1:]])} is constant, so it cannot explain anything. Remove "
            "it; every model has an intercept already."
        )
    return centre, scale


def _check_forced(design: DesignMatrix) -> None:
    if design.fixed > MOST_FORCED_COLUMNS:
        raise LimitError(
            f"include has {design.fixed - 1} columns; the limit is {MOST_FORCED_COLUMNS}."
        )
    forced = design.Z[: design.fixed]
    if design.fixed > design.n - 2 or is_singular(forced @ forced.T):
        raise InputError(
            f"The forced terms {listed(design.terms.index[: design.forced])} are collinear, or "
            f"too many for {design.n} observations. Take some out of include."
        )
