"""Everything that defines a selection, and the choice of a search for it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.model_priors import ModelPrior, log_choose
from pymc_bftest.numerics.compiling import workers
from pymc_bftest.results import Check, Record, enforce
from pymc_bftest.results.numbers import listed
from pymc_bftest.results.storage import NOT_PICKLED
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.marginals import dispersion, slabs
from pymc_bftest.selection.marginals.base import Marginal
from pymc_bftest.selection.marginals.conjugate import Conjugate
from pymc_bftest.selection.marginals.conjugate_moment import ConjugateMoment
from pymc_bftest.selection.marginals.laplace import Laplace
from pymc_bftest.selection.marginals.mixtures import ConjugateMixture
from pymc_bftest.selection.search.correction import ImportanceCorrection
from pymc_bftest.selection.search.exhaustive import Enumeration
from pymc_bftest.selection.search.posterior import ModelPosterior, Settings
from pymc_bftest.selection.search.stochastic import Sampling
from pymc_bftest.selection.space import ModelSpace

SEARCHES = ("auto", "enumerate", "sample")
#: "auto" visits every model if that takes this much work or less.
ENUMERATION_WORK = 2.5e9
MOST_MODELS = 2**34
#: For slabs and families that need an approximation.
MOST_TERMS_APPROXIMATED = 24
MOST_COLUMNS_ENUMERATED = 1000
WIDEST_TERM = 300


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
        log_prior = prior.log_model_prior(p)
        return cls(log_prior=log_prior, log_odds=np.zeros(p), words=prior.describe(p))


def size_limit(log_prior: FloatArray, slab: slabs.Slab, fitting: int) -> int:
    """Where the prior is cut off, if the rows can identify at most ``fitting`` terms."""
    p = len(log_prior) - 1
    if fitting >= p or not slab.is_g_prior:
        return p
    # Models that all but interpolate have Bayes factors near 1 whatever the data. If the prior
    # gives them weight, they form a spurious mode that no search can reach.
    sizes = (log_prior + log_choose(p))[: fitting + 1]
    crowded = p > 30 and sizes[-1] > special.logsumexp(sizes) - np.log(1e4 * len(sizes))
    return max(fitting // 2, 1) if crowded else fitting


@dataclass(frozen=True, kw_only=True, eq=False)
class SelectionProblem(Record, saved_as="Problem"):
    """``slab`` is a `ColumnPriors` if the priors come from a PyMC model, which is ``source``."""

    design: DesignMatrix
    slab: slabs.Slab
    intercept_prior: slabs.Independent | None
    subset_prior: SubsetPrior
    settings: Settings
    notes: tuple[str, ...]
    source: object = field(default=None, metadata=NOT_PICKLED)

    @cached_property
    def largest_size(self) -> int:
        """The most candidate terms that these data let a model have."""
        widths = np.sort(np.diff(self.design.starts[self.design.forced :]))
        room = self.design.n - 1 - self.design.fixed
        fitting = int(np.searchsorted(np.cumsum(widths), room, "right"))
        return size_limit(self.subset_prior.log_prior, self.slab, fitting)

    @cached_property
    def space(self) -> ModelSpace:
        design, log_prior = self.design, self.subset_prior.log_prior.copy()
        log_prior[self.largest_size + 1 :] = -np.inf
        if not np.isfinite(log_prior[1:]).any():
            raise InputError(
                f"No model with a candidate term is allowed: {design.n} observations carry at most "
                f"{self.largest_size} terms, and the model prior is {self.subset_prior.words}."
            )
        starts = design.starts[design.forced :]
        return ModelSpace(starts, design.heredity, log_prior, self.subset_prior.log_odds)

    @cached_property
    def marginal(self) -> Marginal:
        """The one place that matches a family and a slab with a method of integration."""
        design = self.design
        match design.family, self.slab:
            case "gaussian", slabs.GMixture() as slab:
                return ConjugateMixture(design, slab)
            case "gaussian", slabs.Independent(order=order) as slab if order:
                return ConjugateMoment(design, slab)
            case "gaussian", slabs.ConjugateSlab() as slab:
                return Conjugate(design, slab)
        return Laplace(design, self.slab, self.intercept_prior)

    def solve(self) -> ModelPosterior:
        settings, space = self.settings, self.space
        if space.widths.max() > WIDEST_TERM:
            name = listed(self.design.terms.index[self.design.forced :][space.widths > WIDEST_TERM])
            raise LimitError(
                f"{name} has over {WIDEST_TERM} columns, the limit. Merge rare levels."
            )
        design, counts = self.design, dispersion.has_counts(self.design)
        checks: tuple[Check, ...] = ()
        if counts and dispersion.can_test_full_model(design):
            counts, checks = False, dispersion.check_dispersion(design, np.arange(len(design.Z)))
            if settings.on_failure == "raise":  # before a search that may be long
                enforce(checks, "raise")
        search = Enumeration if self._enumerates() else Sampling
        rng = np.random.default_rng(settings.seed)
        with workers(settings.cores) as mapper:
            found = search(ImportanceCorrection(self.marginal, space, rng, mapper), settings).run()
        if counts:
            # Chains that disagree may each have explained the excess away by other noise.
            settled = all(check.passed for check in found.checks)
            best = found.top.models[0] if settled else np.flatnonzero(found.log_odds > 2)
            checks = dispersion.check_dispersion(design, space.model_columns(best))
        return replace(found, checks=checks + found.checks)

    def _enumerates(self) -> bool:
        space, method, marginal = self.space, self.settings.method, self.marginal
        log_count, width = space.log_count(), float(space.widths.mean())
        if marginal.exact:
            possible = space.p <= 62 and log_count <= np.log(MOST_MODELS) + 1e-6
            possible &= space.widths.sum() <= MOST_COLUMNS_ENUMERATED
            limit = f"2^34 models, 62 terms and {MOST_COLUMNS_ENUMERATED} columns"
            work = 50 + 3 * width**3 + (space.largest < space.p / 3) * space.p**2 / 8
        else:
            possible, limit = space.p <= MOST_TERMS_APPROXIMATED, f"{MOST_TERMS_APPROXIMATED} terms"
            work = 2 * marginal.cost * max(5, float(space.starts[0]) + width * space.p / 2)
        if method == "enumerate" and not possible:
            raise LimitError(
                f"{space.p} candidate terms are too many to visit every model: with this slab and "
                f'family the limit is {limit}. Use method="auto", which samples.'
            )
        quick = log_count + np.log(work) <= np.log(ENUMERATION_WORK) or space.p <= 8
        return method == "enumerate" or (method == "auto" and bool(possible and quick))
