"""The posterior over the subsets of a regression's terms."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pymc_bftest.arguments import (
    IntArray,
    RandomSeed,
    as_generator,
    one_of,
    positive_number,
    whole_number,
)
from pymc_bftest.errors import InputError
from pymc_bftest.model_priors import ModelPrior
from pymc_bftest.results import Result, enforce
from pymc_bftest.results.rendering import Block
from pymc_bftest.selection import decisions, detection, wording
from pymc_bftest.selection.found import Found
from pymc_bftest.selection.laplace import ColumnPriors
from pymc_bftest.selection.posterior import Draws, column_labels, to_units
from pymc_bftest.selection.problem import Problem, SubsetPrior
from pymc_bftest.selection.slabs import GPrior, read_slab

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Selection(Result, saved_as="Selection"):
    """What `select` found. Series are by term, in the order of the data.

    Attributes
    ----------
    inclusion, prior_inclusion : Series
        The posterior and prior probabilities that a term is in.
    error : Series
        The Monte Carlo standard error of ``inclusion``; 0 where it is exact.
    log_bf, log_bf_error : Series
        The log of posterior odds over prior odds, for inclusion over exclusion. NaN if forced in.
    bound : Series
        True where sampling can only tell that ``log_bf`` is at least the value given.
    coef : Series
        By column, in the data's units: the mean over all models, with 0 where a term is out.
    intercept : float
        NaN for a PyMC model, whose other coefficients are in `coefficients`.
    size : DataFrame
        The ``prior`` and ``posterior`` of the number of terms, forced ones aside.
    method : {"enumerate", "sample"}

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> X = pd.DataFrame(rng.normal(size=(100, 4)), columns=list("abcd"))
    >>> sel = bft.select(X, X["a"] - X["c"] + rng.normal(size=100))
    >>> sel.median_model, sel.best_model, sel.choose(fdr=0.05)
    (['a', 'c'], ['a', 'c'], ['a', 'c'])
    >>> list(sel.predict(X.head(2)))
    ['mean', 'sd', 'lower', 'upper']
    """

    group: ClassVar[str] = "selection"

    inclusion: pd.Series
    error: pd.Series
    prior_inclusion: pd.Series
    log_bf: pd.Series
    log_bf_error: pd.Series
    bound: pd.Series
    coef: pd.Series
    intercept: float
    size: pd.DataFrame
    method: str
    problem: Problem
    found: Found

    @classmethod
    def of(cls, problem: Problem) -> "Selection":
        design, found = problem.design, problem.solve()
        enforce(found.checks, problem.settings.on_failure)
        (prior, prior_sizes), inclusion = (
            problem.space.prior_summary(),
            special.expit(found.log_odds),
        )
        shown = design.shown_terms

        def by_term(name: str, values: Any, if_forced: Any) -> pd.Series:
            values = np.append(np.full(design.forced, if_forced), values)
            return pd.Series(
                values[shown], index=design.terms.index[shown].rename("term"), name=name
            )

        bound = found.log_odds > found.resolution
        with np.errstate(invalid="ignore", divide="ignore"):
            log_bf = np.minimum(found.log_odds, found.resolution) - special.logit(prior)
            log_bf_error = np.where(bound, np.nan, found.log_odds_error)
        means, columns = found.coefficients @ to_units(design), design.shown_columns
        sizes = pd.DataFrame({"prior": prior_sizes, "posterior": found.sizes})
        return cls(
            inclusion=by_term("inclusion", inclusion, 1.0),
            error=by_term("error", found.error, 0.0),
            prior_inclusion=by_term("prior_inclusion", np.minimum(prior, 1), 1.0),
            log_bf=by_term("log_bf", log_bf, np.nan),
            log_bf_error=by_term("log_bf_error", log_bf_error, np.nan),
            bound=by_term("bound", bound, False),
            coef=pd.Series(
                means[columns], design.columns.index[columns - design.has_intercept], name="coef"
            ),
            intercept=float(means[0]) if design.has_intercept else np.nan,
            size=sizes[: problem.space.largest + 1].rename_axis("size"),
            method=found.method,
            problem=problem,
            found=found,
            checks=found.checks,
            notes=(*problem.notes, *problem.remarks()),
        )

    def summary(self) -> pd.DataFrame:
        """One row a term, with the attributes of these names. ``coef`` is NaN for a factor."""
        parts = [self.inclusion, self.error, self.prior_inclusion, self.log_bf, self.log_bf_error]
        table = pd.DataFrame({part.name: part.to_numpy() for part in parts}, self.inclusion.index)
        widths = np.diff(self.problem.design.starts)[self.problem.design.shown_terms]
        coef = np.where(widths == 1, self.coef.to_numpy()[np.cumsum(widths) - 1], np.nan)
        return table.assign(bound=self.bound.to_numpy(), coef=coef, reliable=self.reliable)

    def top_models(self, count: int = 10) -> pd.DataFrame:
        """The most probable models: up to 1,000, or 100 where the marginal is not in closed form.

        ``terms`` has the forced terms too, and ``size`` does not count them. ``log_bf`` is over the
        model with no candidate term, with the standard error ``error``. ``correction`` is how far
        the approximation (Laplace's, or moment matching) fell short of it.
        """
        leaders, rows = self.found.leaders, slice(whole_number("count", count))
        return pd.DataFrame(
            {
                "terms": [tuple(self._named(model)) for model in leaders.models[rows]],
                "size": (leaders.models[rows] >= 0).sum(axis=1),
                "probability": np.minimum(
                    np.exp(leaders.log_posterior[rows] - self.found.log_total), 1
                ),
                "log_bf": leaders.log_bf[rows],
                "error": leaders.error[rows],
                "correction": leaders.correction[rows],
            }
        ).rename_axis("rank")

    @property
    def levels(self) -> dict[Hashable, list[Any]]:
        """The levels of each factor. Unless the formula chooses, the first is the reference."""
        return {name: list(found) for name, found in self.problem.design.levels.items()}

    @property
    def best_model(self) -> list[Hashable]:
        """The terms of the highest-probability model."""
        return self._named(self.found.leaders.models[0])

    @property
    def median_model(self) -> list[Hashable]:
        """The terms with inclusion probability above one half."""
        return self._named(self._median)

    def choose(
        self,
        *,
        fdr: float | None = None,
        false_inclusion: float | None = None,
        false_exclusion: float | None = None,
    ) -> list[Hashable]:
        """The terms to report, by a Bayesian false discovery rate or by losses.

        Parameters
        ----------
        fdr : float, optional
            Take the most terms whose mean probability of being out is at most this.
        false_inclusion, false_exclusion : float, optional
            The loss from each wrong decision, 1 if only the other is given. A term is taken if its
            probability is above ``false_inclusion / (false_inclusion + false_exclusion)``.
        """
        chosen = decisions.choose(self.found.log_odds, fdr, false_inclusion, false_exclusion)
        return self._named(self.problem.space.with_parents(chosen))

    def coefficients(self, prob: float = 0.95) -> pd.DataFrame:
        """Averaged coefficients, the intercept too, with ``sd`` and an equal-tailed interval.

        Excluded terms count as 0, so an interval may be [0, 0]. ``mean_if_in`` is the mean over the
        models that have the term. The spread comes from 4,000 draws.
        """
        design = self.problem.design
        inclusion = np.append(np.ones(design.forced), special.expit(self.found.log_odds))
        inclusion = np.append(
            np.ones(design.starts[0]), np.repeat(inclusion, np.diff(design.starts))
        )
        mean = self.found.coefficients @ to_units(design)
        table = pd.DataFrame(
            self._draws.spread(prob), column_labels(design), ["sd", "lower", "upper"]
        )
        table.insert(0, "mean", mean)
        if_in = np.divide(mean, inclusion, out=np.full(len(mean), np.nan), where=mean != 0)
        table = table.assign(inclusion=inclusion, mean_if_in=if_in)
        hidden = np.setdiff1d(np.arange(len(mean)), design.shown_columns)
        return table.iloc[np.append(hidden, design.shown_columns)]

    def predict(
        self,
        X: Any = None,
        *,
        kind: str = "mean",
        prob: float = 0.95,
        weights: Any = None,
        offset: Any = None,
    ) -> pd.DataFrame:
        """Model-averaged predictions: ``mean``, ``sd`` and an equal-tailed interval.

        Parameters
        ----------
        X : array or DataFrame, optional
            New rows, like those that `select` was given. The default is the fitted rows.
        kind : {"mean", "observation"}
            Whether the interval is for the expected outcome or for a new observation.
        weights, offset : array_like, optional
            For the new rows, if the fit had them.
        """
        one_of("kind", kind, ("mean", "observation"))
        means, observed = self.found.coefficients, kind == "observation"
        return self._draws.predict(
            X, means, prob=prob, observed=observed, weights=weights, offset=offset
        )

    def draws(
        self,
        draws: int = 1000,
        chains: int = 4,
        *,
        terms: Any = None,
        random_seed: RandomSeed = None,
    ) -> xr.DataTree:
        """Independent posterior draws for ArviZ: ``coef`` with exact zeros, ``included``, ``size``,
        ``intercept`` and ``sigma``. ``terms`` limits them to those named."""
        design, count = (
            self.problem.design,
            whole_number("draws", draws) * whole_number("chains", chains),
        )
        wanted = (
            design.terms.to_numpy().argsort() if terms is None else design.positions("terms", terms)
        )
        rng = as_generator(self.problem.settings.seed if random_seed is None else random_seed)
        tree = Draws.of(self.problem, self.found, count, rng).as_tree(chains, wanted)
        tree["posterior"].attrs["reliable"] = int(self.reliable)
        return tree

    def detection_limits(self) -> pd.DataFrame:
        """By column and in its units, the effects too small for this design to select reliably.

        ``beta_min`` is √(2 log p) standard errors, or σ √(2 log p / n) / sd(x). For
        ``beta_min_adjusted`` the standard error is that beside the median model's terms, so it
        grows with collinearity. A low inclusion probability says nothing against smaller effects.
        """
        limits = detection.beta_min(self.problem, self.found, self._draws.noise, self._median)
        names = ["beta_min", "beta_min_adjusted"]
        table = pd.DataFrame(limits[self.problem.design.shown_columns], self.coef.index, names)
        return table.assign(coef=self.coef.to_numpy())

    def signal_groups(self, min_correlation: float = 0.7) -> pd.DataFrame:
        """Groups of terms, all correlated at least this much, and the probability that one is in.

        A high ``at_least_one`` with a low ``largest_inclusion`` is a signal that the data cannot
        assign to any one term.
        """
        if positive_number("min_correlation", min_correlation) > 1:
            raise InputError(f"min_correlation must be at most 1, not {min_correlation!r}.")
        return detection.signal_groups(self.problem, self.found, min_correlation)

    def to_model(self, terms: Any = None) -> "pm.Model":
        """One subset as a PyMC model with this slab, ready for ``pm.sample`` and `evidence`.

        ``terms`` defaults to the median model; forced terms are always in. Flat priors on the
        intercept and on log σ become wide proper ones, the same for every subset.
        """
        from pymc_bftest.selection.to_pymc import subset_model

        design = self.problem.design
        chosen = self._median if terms is None else design.positions("terms", terms) - design.forced
        return subset_model(self.problem, chosen[chosen >= 0])

    def rerun(self, *, slab: Any = None, model_prior: ModelPrior | None = None) -> "Selection":
        """The same data, settings and seed under another slab or model prior."""
        problem = self.problem
        if slab is not None:
            if not problem.design.has_intercept:
                raise InputError("A PyMC model keeps its own slab. Change it there, or rescale it.")
            problem = replace(problem, slab=read_slab("slab", slab))
        if model_prior is not None:
            problem = replace(
                problem, subset_prior=SubsetPrior.of(model_prior, self.problem.space.p)
            )
        return self.of(problem)

    @property
    def slab_scale(self) -> tuple[str, float]:
        """The name and the value of the slab's one parameter, which `sensitivity` varies."""
        slab, design = self.problem.slab, self.problem.design
        if isinstance(slab, ColumnPriors):  # the slabs of a PyMC model are scaled together
            return "sigma", float((slab.sigmas / design.scale)[design.fixed])
        if isinstance(slab, GPrior):
            return "g", float(slab.typical_g(design.total_weight))
        return next(iter(vars(slab).items()))

    def with_slab_scale(self, value: float) -> "Selection":
        """The same selection with another value of `slab_scale`."""
        slab, (name, old) = self.problem.slab, self.slab_scale
        change: dict[str, Any] = {name: positive_number(name, value)}
        if isinstance(slab, ColumnPriors):
            factors = np.where(
                np.arange(len(slab.sigmas)) < self.problem.design.fixed, 1, value / old
            )
            words = f"{slab.words}, with the slab's scale times {value / old:.4g}"
            change = {"sigmas": slab.sigmas * factors, "words": words}
        slab = replace(slab, **change)
        return self.of(replace(self.problem, slab=slab, source=None))

    @property
    def _median(self) -> IntArray:
        return self.problem.space.with_parents(np.flatnonzero(self.found.log_odds > 0))

    @cached_property
    def _draws(self) -> Draws:
        rng = np.random.default_rng([self.problem.settings.seed, 1])
        return Draws.of(self.problem, self.found, 4000, rng)

    def _named(self, model: IntArray) -> list[Hashable]:
        design = self.problem.design
        forced = np.arange(design.forced if design.has_intercept else 0)
        terms = design.terms.iloc[np.append(forced, model[model >= 0] + design.forced)]
        return terms.sort_values().index.tolist()

    def _overview(self) -> list[Block]:
        return wording.overview(self)

    def _particulars(self) -> list[Block]:
        return wording.particulars(self)
