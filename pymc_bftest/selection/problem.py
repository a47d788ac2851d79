"""Everything that defines a selection, and the choice of a search for it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.model_priors import ModelPrior, log_choose
from pymc_bftest.numerics.compiling import workers
from pymc_bftest.results import Check, OnFailure, Record, enforce
from pymc_bftest.results.storage import NOT_PICKLED
from pymc_bftest.selection import dispersion
from pymc_bftest.selection.budget import Budget
from pymc_bftest.selection.conjugate import Conjugate
from pymc_bftest.selection.conjugate_moment import ConjugateMoment
from pymc_bftest.selection.data.design_matrix import Design
from pymc_bftest.selection.exhaustive import visit_all
from pymc_bftest.selection.found import Found
from pymc_bftest.selection.laplace import ColumnPriors, Laplace
from pymc_bftest.selection.marginal import Marginal
from pymc_bftest.selection.quadratic import COLLINEAR
from pymc_bftest.selection.slabs import JZS, GMixture, GPrior, Independent, Slab
from pymc_bftest.selection.space import Space
from pymc_bftest.selection.stochastic import sample
from pymc_bftest.selection.weighing import Weigher
from pymc_bftest.tabular import listed

METHODS = ("auto", "enumerate", "sample")
#: "auto" visits every model if that takes about this long or less.
QUICK_SECONDS = 2.5
MOST_MODELS = 2**34
#: For slabs and families that need an approximation.
MOST_TERMS_APPROXIMATED = 24
MOST_COLUMNS_ENUMERATED = 1000
WIDEST_TERM = 300


@dataclass(frozen=True, kw_only=True)
class Settings(Record, saved_as="Settings"):
    method: str
    target_error: float
    max_seconds: float
    on_failure: OnFailure
    seed: int
    progressbar: bool
    cores: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class SubsetPrior(Record, saved_as="SubsetPrior"):
    """The log prior of one model of each size, plus ``log_odds`` for each of its terms."""

    log_prior: FloatArray
    log_odds: FloatArray
    words: str

    @classmethod
    def of(cls, prior: ModelPrior, p: int) -> "SubsetPrior":
        if not isinstance(prior, ModelPrior):
            raise InputError(
                "model_prior must be one of bft.model_priors, such as BetaBinomial(1, 1), "
                f"not {prior!r}."
            )
        return cls(
            log_prior=prior.log_model_prior(p),
            log_odds=np.zeros(p),
            words=prior.describe(p),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem(Record, saved_as="Problem"):
    """``slab`` is a `ColumnPriors` if the priors come from a PyMC model, which is ``source``."""

    design: Design
    slab: Slab | ColumnPriors
    intercept_prior: Independent | None
    subset_prior: SubsetPrior
    settings: Settings
    notes: tuple[str, ...]
    source: object = field(default=None, metadata=NOT_PICKLED)

    @cached_property
    def largest_size(self) -> int:
        """The most candidate terms that these data let a model have."""
        design, prior = self.design, self.subset_prior
        widths = np.sort(np.diff(design.starts[design.forced :]))
        p, room = len(widths), design.n - 1 - design.fixed
        fitting = int(np.searchsorted(np.cumsum(widths), room, "right"))
        needs_rank = isinstance(self.slab, GPrior | GMixture)
        if fitting == p or not needs_rank:
            return p
        # Models that all but interpolate have Bayes factors near 1 whatever the data. If the prior
        # gives them weight they form a mode that no search can cross to and no one believes.
        sizes = (prior.log_prior + log_choose(p))[: fitting + 1]
        if p > 30 and sizes[-1] > special.logsumexp(sizes) - np.log(1e4 * len(sizes)):
            return max(fitting // 2, 1)
        return fitting

    @cached_property
    def space(self) -> Space:
        design, log_prior = self.design, self.subset_prior.log_prior.copy()
        log_prior[self.largest_size + 1 :] = -np.inf
        if not np.isfinite(log_prior[1:]).any():
            raise InputError(
                f"No model with a candidate term is allowed: {design.n} observations carry at most "
                f"{self.largest_size} terms, and the model prior is {self.subset_prior.words}."
            )
        starts = design.starts[design.forced :]
        return Space(starts, design.heredity, log_prior, self.subset_prior.log_odds)

    @cached_property
    def column_priors(self) -> ColumnPriors:
        """For a likelihood that is not conjugate. Columns under a g-prior count as flat."""
        if isinstance(self.slab, ColumnPriors):
            return self.slab
        flat, q = Independent(np.inf), len(self.design.Z)
        parts = [
            self.intercept_prior or flat,
            self.slab if isinstance(self.slab, Independent) else flat,
        ]
        return ColumnPriors(
            means=np.zeros(q),
            sigmas=np.repeat([part.sigma for part in parts], [1, q - 1]),
            orders=np.repeat([part.order for part in parts], [1, q - 1]),
            words="",
        )

    @cached_property
    def marginal(self) -> Marginal:
        design, slab = self.design, self.slab
        if design.family == "gaussian" and not isinstance(slab, ColumnPriors):
            moment = isinstance(slab, Independent) and slab.order > 0
            return (ConjugateMoment if moment else Conjugate)(design, slab)  # type: ignore[arg-type]
        if isinstance(slab, GMixture) and not isinstance(slab, JZS):
            raise InputError(
                f"HyperG is for a Gaussian outcome. For family={design.family!r}, use bft.JZS(), "
                "bft.GPrior(), or a Normal or Moment slab."
            )
        return Laplace(design, self.column_priors, slab if isinstance(slab, GPrior | JZS) else None)

    def solve(self) -> Found:
        settings, space = self.settings, self.space
        if space.widths.max() > WIDEST_TERM:
            name = listed(self.design.terms.index[self.design.forced :][space.widths > WIDEST_TERM])
            raise LimitError(
                f"{name} has over {WIDEST_TERM} columns, the limit. Merge rare levels."
            )
        design, counts = self.design, dispersion.has_counts(self.design)
        checks: tuple[Check, ...] = ()
        if counts and dispersion.full_model_can_judge(design):
            counts, checks = False, dispersion.check_dispersion(design, np.arange(len(design.Z)))
            if settings.on_failure == "raise":  # before a search that may be long
                enforce(checks, "raise")
        search = visit_all if self._enumerates() else sample
        budget = Budget(settings.target_error, settings.max_seconds, settings.progressbar)
        with workers(settings.cores) as mapper:
            weigher = Weigher(self.marginal, space, mapper)
            found = search(weigher, budget, np.random.default_rng(settings.seed))
        if counts:
            # Chains that disagree may each have explained the excess away by other noise.
            settled = all(check.passed for check in found.checks)
            best = found.leaders.models[0] if settled else np.flatnonzero(found.log_odds > 2)
            columns = np.append(np.arange(design.fixed), space.columns_of(best[best >= 0]))
            checks = dispersion.check_dispersion(design, columns)
        return replace(found, checks=checks + found.checks)

    def _enumerates(self) -> bool:
        space, method, marginal = self.space, self.settings.method, self.marginal
        log_count, width = space.log_count(), float(space.widths.mean())
        if marginal.exact:
            possible = space.p <= 62 and log_count <= np.log(MOST_MODELS) + 1e-6
            possible &= space.widths.sum() <= MOST_COLUMNS_ENUMERATED
            limit = f"2^34 models, 62 terms and {MOST_COLUMNS_ENUMERATED} columns"
            nanoseconds = 50 + 3 * width**3 + (space.largest < space.p / 3) * space.p**2 / 8
        else:
            possible, limit = space.p <= MOST_TERMS_APPROXIMATED, f"{MOST_TERMS_APPROXIMATED} terms"
            nanoseconds = 2 * marginal.cost * max(5, float(space.starts[0]) + width * space.p / 2)
        if method == "enumerate" and not possible:
            raise LimitError(
                f"{space.p} candidate terms are too many to visit every model: with this slab and "
                f'family the limit is {limit}. Use method="auto", which samples.'
            )
        quick = log_count + np.log(nanoseconds) <= np.log(QUICK_SECONDS * 1e9) or space.p <= 8
        return method == "enumerate" or (method == "auto" and bool(possible and quick))

    def remarks(self) -> list[str]:
        """What a reader must know about the way the priors met these data."""
        remarks, design = [], self.design
        if np.isfinite(self.subset_prior.log_prior[self.largest_size + 1 :]).any():
            remarks.append(
                f"With {design.n} observations, the model prior is cut off above "
                f"{self.largest_size} candidate terms."
            )
        if len(design.heredity):
            remarks.append("An interaction is in only together with the terms that it contains.")
        if isinstance(self.slab, Independent):
            units = ", in units of the noise's" if design.family == "gaussian" else ""
            remarks.append(
                f"The slab is for the effect of one standard deviation of each column{units}. "
                "coef is in the original units."
            )
        if isinstance(self.slab, GPrior | GMixture) and len(collinear := self._collinear()):
            remarks.append(
                f"The columns {listed(collinear)} are collinear. A model that repeats a direction "
                "has no g-prior and gets probability 0; prior_inclusion does not allow for that."
            )
        return remarks

    def _collinear(self) -> list[object]:
        Z = self.design.Z[1:]
        if len(Z) > min(self.design.n - 2, 200):
            return []
        squares = getattr(self.marginal, "squares", None)
        gram = Z @ Z.T if squares is None else squares.gram(np.arange(1, len(Z) + 1))
        values, vectors = np.linalg.eigh(gram / self.design.n)
        involved = (np.abs(vectors[:, values < COLLINEAR]) > 1e-4).any(axis=1)
        return list(self.design.columns.index[involved])
