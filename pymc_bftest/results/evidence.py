"""One model's marginal likelihood."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray
from pymc_bftest.results.base import Result
from pymc_bftest.results.numbers import counted, error_breakdown, to_error, with_error
from pymc_bftest.results.rendering import Block, Heading
from pymc_bftest.results.storage import NOT_PICKLED, NOT_SAVED, Record


@dataclass(frozen=True, kw_only=True)
class Correction(Record, saved_as="Correction"):
    """A constant added to the log evidence because PyMC's density lacks it."""

    variable: str
    reason: str
    log_factor: float
    error: float = 0.0

    def __str__(self) -> str:
        amount = with_error(self.log_factor, self.error)
        return f"Correction for '{self.variable}': {amount}. {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Observations(Record, saved_as="Observations"):
    """Identifies a model's observed data without holding them.

    Attributes
    ----------
    sizes : dict
        The number of observed values in each observed variable.
    digest : str
        A hash of the values, whatever their names, order and grouping.
    ordered_digest : str
        A hash of the values in their order.
    n_discrete : int
        How many values have a probability mass, as opposed to a density.
    potential_digests : tuple of str
        A hash of each array in the likelihood Potentials. Any of them may be the outcome.
    variable_digests : tuple of str
        A hash of each variable's values, in their order.
    distinctive : bool
        Whether another variable could not well hold the same values, as it could ranks.
    meanings : dict
        For numbers of trials, given totals, atoms and censoring: how many values have one, and a
        hash of those pairs.
    with_potentials : Observations or None
        These data together with those that the likelihood Potentials pass to PyMC's densities.
    n_undecided : int
        How many values, from Potentials, may have either a probability or a density.
    unread_arrays, unread_outcomes : tuple of str
        Hashes of the arrays in hand-written Potentials, and of those that can be their outcome.
        The first is None in a result from version 0.1.0, which has none of these last fields.
    """

    sizes: dict[str, int]
    digest: str
    ordered_digest: str
    n_discrete: int
    potential_digests: tuple[str, ...] = ()
    variable_digests: tuple[str, ...] = ()
    distinctive: bool = False
    meanings: dict[str, tuple[int, str]] = field(default_factory=dict)
    with_potentials: "Observations | None" = None
    n_undecided: int = 0
    unread_arrays: tuple[str, ...] | None = None
    unread_outcomes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evidence(Result, saved_as="Evidence"):
    """A model's log marginal likelihood, from `evidence`.

    Attributes
    ----------
    log_evidence : float
        In nats.
    error : float
        In nats: one standard error combined with any allowances for bias, or a bound if
        ``error_is_bound``.
    error_sources : dict
        The parts of ``error``, by name. They add in squares, or linearly in a bound.
    routes : dict
        Each way of integrating that was considered, in order, with what came of it.
    method : str
        The estimator that was used. ``description`` says how.
    n_parameters : int
    priors, likelihood : dict
        Each variable's distribution, as text.
    observations : Observations
    corrections : tuple of Correction
        Constants that are included in ``log_evidence``.
    shared_improper : tuple of str
        Variables whose improper prior leaves a constant undefined. It cancels only against a
        model that declares the same ones.
    log_fit, log_occam : float or None
        Laplace's split: the log likelihood at the mode, and the rest, which is the Occam penalty.
    settings : dict
        The arguments that shaped the computation.
    log_ratios : dict
        From bridge sampling: a sample of log(posterior / proposal) at ``"posterior"`` draws and
        at ``"proposal"`` draws.

    Examples
    --------
    >>> with pm.Model():
    ...     y = pm.Normal("y", pm.Normal("mu"), observed=[0.4, 1.1])
    ...     result = bft.evidence()
    >>> round(result.log_evidence, 4), result.method, result.reliable
    (-2.6972, 'analytic', True)
    """

    group: ClassVar[str] = "evidence"

    log_evidence: float
    error: float
    method: str
    description: str
    n_parameters: int
    priors: dict[str, str]
    likelihood: dict[str, str]
    observations: Observations
    error_is_bound: bool = False
    error_sources: dict[str, float] = field(default_factory=dict)
    routes: dict[str, str] = field(default_factory=dict)
    corrections: tuple[Correction, ...] = ()
    shared_improper: tuple[str, ...] = ()
    log_fit: float | None = None
    log_occam: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    log_ratios: dict[str, FloatArray] = field(default_factory=dict)
    #: The model, its draws and its `Integral`, for averaging and sensitivity. None once restored.
    model: Any = field(default=None, metadata=NOT_PICKLED)
    idata: Any = field(default=None, metadata=NOT_SAVED)
    integral: Any = field(default=None, metadata=NOT_PICKLED)
    #: What a refit repeats, and the work that its estimators counted.
    sample_kwargs: Any = field(default=None, metadata=NOT_PICKLED)
    work: float = field(default=0.0, metadata=NOT_SAVED)

    @property
    def standard_error(self) -> float:
        """The Monte Carlo part of ``error``. It is NaN in a result saved by version 0.1.0."""
        return self.error_sources.get(
            "Monte Carlo", 0.0 if self.routes or not self.error else np.nan
        )

    @property
    def bound(self) -> float:
        """``error`` as a bound: three errors, unless it is one already."""
        return self.error if self.error_is_bound else 3 * self.error

    def summary(self) -> pd.DataFrame:
        """One row: ``log_evidence``, ``error``, ``method``, the sizes and ``reliable``."""
        row = {
            "log_evidence": self.log_evidence,
            "error": self.error,
            "error_is_bound": self.error_is_bound,
            "method": self.method,
            "n_parameters": self.n_parameters,
            "n_observations": self.observations.size,
            "reliable": self.reliable,
        }
        if self.log_fit is not None:
            row |= {"log_fit": self.log_fit, "log_occam": self.log_occam}
        return pd.DataFrame([row])

    def _overview(self) -> list[Block]:
        estimate = with_error(self.log_evidence, self.error, bound=self.error_is_bound)
        blocks: list[Block] = [Heading(f"Log marginal likelihood: {estimate}"), self.description]
        if len(self.error_sources) > 1:
            blocks.append(f"Sources of error: {error_breakdown(self.error_sources)}.")
        if self.log_fit is not None and self.log_occam is not None:
            fit, occam = (to_error(x, self.error) for x in (self.log_fit, np.abs(self.log_occam)))
            sign = "less an Occam penalty" if self.log_occam <= 0 else "plus a volume term"
            blocks.append(f"Fit (log likelihood at the mode) {fit}, {sign} of {occam}.")
        return [*blocks, [str(correction) for correction in self.corrections]]

    def _particulars(self) -> list[Block]:
        routes = [f"{name}. {outcome}" for name, outcome in self.routes.items()]
        tried: list[Block] = [Heading("Routes"), [line[0].upper() + line[1:] for line in routes]]
        return [Heading("Model"), *self.specification(), *(tried if routes else [])]

    def account(self) -> list[Block]:
        """The estimate, its method and its corrections, for a report on several models."""
        return [
            block.text + "." if isinstance(block, Heading) else block for block in self._overview()
        ]

    def specification(self) -> list[Block]:
        """The model's distributions and its sample size, as a report states them."""
        size = counted(self.observations.size, "observation")
        return [
            [f"{name} ~ {dist}" for name, dist in (self.priors | self.likelihood).items()],
            f"{counted(self.n_parameters, 'parameter')} and {size} "
            f"(data hash {self.observations.digest[:12]}).",
        ]
