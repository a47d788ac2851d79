"""The posterior over the subsets of a regression's terms."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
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
    probability,
    whole_number,
)
from pymc_bftest.errors import InputError
from pymc_bftest.model_priors import ModelPrior
from pymc_bftest.results import enforce
from pymc_bftest.results.inclusion import (
    PRINTED_MODELS,
    PRINTED_TERMS,
    InclusionTable,
    joined_terms,
)
from pymc_bftest.results.numbers import counted
from pymc_bftest.results.rendering import Block, Heading
from pymc_bftest.results.storage import saved_as
from pymc_bftest.selection import detection, wording
from pymc_bftest.selection.draws import CoefficientDraws, column_labels, to_units
from pymc_bftest.selection.marginals.slabs import read_slab
from pymc_bftest.selection.problem import SelectionProblem, SubsetPrior
from pymc_bftest.selection.search.posterior import ModelPosterior

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Selection(InclusionTable, saved_as="Selection"):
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
        "lower" where sampling can only tell that ``log_bf`` is at least that; otherwise "".
    coef : Series
        By column, in the data's units: the mean over all models, with 0 where a term is out.
        In `summary` it is NaN for a term of several columns.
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
    summary_columns = "inclusion error prior_inclusion log_bf log_bf_error bound"

    intercept: float
    size: pd.DataFrame
    method: str
    problem: SelectionProblem
    posterior: ModelPosterior = field(metadata=saved_as("found"))

    @classmethod
    def of(cls, problem: SelectionProblem) -> "Selection":
        design, found = problem.design, problem.solve()
        enforce(found.checks, problem.settings.on_failure)
        (prior, prior_sizes), shown = problem.space.prior_summary(), design.shown_terms
        index = design.terms.index[shown].rename("term")

        def by_term(name: str, values: Any, if_forced: Any) -> pd.Series:
            values = np.append(np.full(design.forced, if_forced), values)
            return pd.Series(values[shown], index, name=name)

        bound = found.log_odds > found.resolution
        with np.errstate(invalid="ignore", divide="ignore"):
            log_bf = np.minimum(found.log_odds, found.resolution) - special.logit(prior)
            log_bf_error = np.where(bound, np.nan, found.log_odds_error)
        means, columns = found.coefficients @ to_units(design), design.shown_columns
        labels = design.columns.index[columns - design.starts[0]]
        sizes = pd.DataFrame({"prior": prior_sizes, "posterior": found.sizes})
        return cls(
            inclusion=by_term("inclusion", special.expit(found.log_odds), 1.0),
            error=by_term("error", found.error, 0.0),
            prior_inclusion=by_term("prior_inclusion", np.minimum(prior, 1), 1.0),
            log_bf=by_term("log_bf", log_bf, np.nan),
            log_bf_error=by_term("log_bf_error", log_bf_error, np.nan),
            bound=by_term("bound", np.where(bound, "lower", ""), ""),
            coef=pd.Series(means[columns], labels, name="coef"),
            intercept=np.nan if design.from_pymc else float(means[0]),
            size=sizes[: problem.space.largest + 1].rename_axis("size"),
            method=found.method,
            problem=problem,
            posterior=found,
            checks=found.checks,
            notes=(*problem.notes, *wording.remarks(problem)),
        )

    def _effects(self) -> dict[str, Any]:
        widths = np.diff(self.problem.design.starts)[self.problem.design.shown_terms]
        return {"coef": np.where(widths == 1, self.coef.to_numpy()[np.cumsum(widths) - 1], np.nan)}

    def _top_models(self, count: int) -> pd.DataFrame:
        top, log_total = self.posterior.top, self.posterior.log_total
        figures = {
            "size": (top.models >= 0).sum(axis=1),
            "probability": np.minimum(np.exp(top.log_posterior - log_total), 1),
            "log_bf": top.log_bf,
            "log_bf_error": top.error,
            "correction": top.correction,
        }
        terms = [tuple(self._named(model)) for model in top.models[:count]]
        return pd.DataFrame({"terms": terms} | {k: v[:count] for k, v in figures.items()})

    @property
    def levels(self) -> dict[Hashable, list[Any]]:
        """The levels of each factor. Unless the formula chooses, the first is the reference."""
        return {name: list(found) for name, found in self.problem.design.levels.items()}

    @property
    def best_model(self) -> list[Hashable]:
        """The terms of the highest-probability model."""
        return self._named(self.posterior.top.models[0])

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
        log_odds = self.posterior.log_odds
        if (fdr is None) == (false_inclusion is None and false_exclusion is None):
            raise InputError("Give either fdr, or the losses false_inclusion and false_exclusion.")
        if fdr is None:
            losses = {"false_inclusion": false_inclusion, "false_exclusion": false_exclusion}
            taking, leaving = (1 if v is None else positive_number(k, v) for k, v in losses.items())
            chosen = np.flatnonzero(log_odds > np.log(taking / leaving))
        else:
            order = np.argsort(-log_odds, kind="stable")
            rates = np.cumsum(special.expit(-log_odds[order])) / np.arange(1, len(order) + 1)
            chosen = order[rates <= probability("fdr", fdr)]
        return self._named(self.problem.space.with_parents(chosen))

    def coefficients(self, prob: float = 0.95) -> pd.DataFrame:
        """Averaged coefficients, the intercept too, with ``sd`` and an equal-tailed interval.

        Excluded terms count as 0, so an interval may be [0, 0]. ``mean_if_in`` is the mean over the
        models that have the term. The spread comes from 4,000 draws.
        """
        design, space = self.problem.design, self.problem.space
        inclusion = np.repeat(special.expit(self.posterior.log_odds), space.widths)
        inclusion = np.append(np.ones(design.fixed), inclusion)
        mean = self.posterior.coefficients @ to_units(design)
        values = np.column_stack([mean, self._draws.spread(prob)])
        table = pd.DataFrame(values, column_labels(design), ["mean", "sd", "lower", "upper"])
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
        return self._draws.predict(X, prob, kind == "observation", weights, offset)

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
        design = self.problem.design
        count = whole_number("draws", draws) * whole_number("chains", chains)
        wanted = design.terms.to_numpy().argsort()
        wanted = wanted if terms is None else design.positions("terms", terms)
        rng = as_generator(self.problem.settings.seed if random_seed is None else random_seed)
        tree = CoefficientDraws(self.problem, self.posterior, count, rng).as_tree(chains, wanted)
        tree["posterior"].attrs["reliable"] = int(self.reliable)
        return tree

    def detection_limits(self) -> pd.DataFrame:
        """By column and in its units, the effects too small for this design to select reliably.

        ``beta_min`` is √(2 log p) standard errors, or σ √(2 log p / n) / sd(x). For
        ``beta_min_adjusted`` the standard error is that beside the median model's terms, so it
        grows with collinearity. A low inclusion probability says nothing against smaller effects.
        """
        limits = detection.beta_min(self._draws, self._candidates())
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
        return detection.signal_groups(self.problem, self.posterior, min_correlation)

    def to_model(self, terms: Any = None) -> "pm.Model":
        """One subset as a PyMC model with this slab, ready for ``pm.sample`` and `evidence`.

        ``terms`` defaults to the median model; forced terms are always in. Flat priors on the
        intercept and on log σ become wide proper ones, the same for every subset.
        """
        from pymc_bftest.selection.to_pymc import subset_model

        return subset_model(self.problem, self._candidates(terms))

    def rerun(self, *, slab: Any = None, model_prior: ModelPrior | None = None) -> "Selection":
        """The same data, settings and seed under another slab or model prior."""
        problem = self.problem
        if slab is not None:
            if problem.design.from_pymc:
                raise InputError("A PyMC model keeps its own slab. Change it there, or rescale it.")
            problem = replace(problem, slab=read_slab("slab", slab))
        if model_prior is not None:
            subset_prior = SubsetPrior.of(model_prior, self.problem.space.p)
            problem = replace(problem, subset_prior=subset_prior)
        return self.of(problem)

    @property
    def slab_scale(self) -> tuple[str, float]:
        """The name and the value of the slab's one parameter, which `sensitivity` varies."""
        return self.problem.slab.scale_name, self.problem.slab.scale_value(self.problem.design)

    def with_slab_scale(self, value: float) -> "Selection":
        """The same selection with another value of `slab_scale`."""
        slab = self.problem.slab
        slab = slab.with_scale(positive_number(slab.scale_name, value), self.problem.design)
        return self.of(replace(self.problem, slab=slab, source=None))

    def _candidates(self, terms: Any = None) -> IntArray:
        """The numbers among the candidates of the terms named, by default the median model's."""
        design = self.problem.design
        if terms is None:
            return np.flatnonzero(design.terms.index[design.forced :].isin(self.median_model))
        numbers = design.positions("terms", terms) - design.forced
        return numbers[numbers >= 0]

    def _model_with(self, rows: IntArray) -> list[Any]:
        numbers = self.problem.design.shown_terms[rows] - self.problem.design.forced
        return self._named(self.problem.space.with_parents(numbers[numbers >= 0]))

    @cached_property
    def _draws(self) -> CoefficientDraws:
        rng = np.random.default_rng([self.problem.settings.seed, 1])
        return CoefficientDraws(self.problem, self.posterior, 4000, rng)

    def _named(self, model: IntArray) -> list[Hashable]:
        design = self.problem.design
        forced = np.arange(0 if design.from_pymc else design.forced)
        terms = design.terms.iloc[np.append(forced, model[model >= 0] + design.forced)]
        return terms.sort_values().index.tolist()

    def _overview(self) -> list[Block]:
        problem, (table, note) = self.problem, self._leading_rows()
        design, chance = problem.design, self.top_models(1)["probability"].item()
        cells = {
            "inclusion": table["inclusion"].map("{:.3f}".format),
            "error": table["error"].map("{:.4f}".format),
            "prior": table["prior_inclusion"].map("{:.3g}".format),
            "log_bf": table["bound"] + table["log_bf"].map("{:.2f}".format).replace("nan", ""),
            "coef": table["coef"].map("{:.4g}".format).replace("nan", ""),
        }
        return [
            Heading(
                f"Selection among {counted(problem.space.p, 'term')} for {design.outcome} "
                f"({design.family}, {counted(design.n, 'observation')})"
            ),
            pd.DataFrame(cells).drop(columns=[] if self.error.any() else "error"),
            note,
            "log_bf is for inclusion over exclusion; coef is averaged over models. An excluded "
            "term may have an effect too small to detect: see detection_limits().",
            *wording.printed_levels(design),
            f"Median-probability model: {joined_terms(self.median_model)}.",
            f"Highest-probability model ({chance:.3g}): {joined_terms(self.best_model)}.",
            f"Slab: {problem.slab.describe(design.total_weight)}.",
            f"Model prior: {problem.subset_prior.words}.",
            f"{self.posterior.account}.",
        ]

    def _particulars(self) -> list[Block]:
        marginal, top = self.problem.marginal, self.top_models(PRINTED_MODELS)
        method = f"Marginal likelihoods: {marginal.method}."
        if marginal.exact:
            top = top.drop(columns=["log_bf_error", "correction"])
        else:
            largest = np.abs(self.posterior.top.correction[:10]).max()
            method += f" On the ten leading models the correction was at most {largest:.2g} nats."
        limits, groups = self.detection_limits(), self.signal_groups().head(10)
        if len(limits) > PRINTED_TERMS:
            strength = np.abs(limits["coef"] / limits["beta_min"]).to_numpy()
            limits = limits.iloc[np.argsort(-strength)[:PRINTED_TERMS]]
        return [
            Heading("Leading models"),
            top.assign(terms=top["terms"].map(joined_terms)),
            Heading("Limits of detection"),
            limits,
            Heading("Correlated terms that share a signal") if len(groups) else "",
            groups.assign(terms=groups["terms"].map(joined_terms)),
            *wording.all_levels(self.problem.design),
            Heading("Method"),
            [*wording.other_priors(self.problem), method],
            Heading("Scope"),
            wording.SCOPE,
        ]
