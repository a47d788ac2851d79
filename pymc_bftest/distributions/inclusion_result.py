"""Posterior inclusion probabilities, with the posterior within the slab kept apart."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from pymc_bftest.arguments import whole_number
from pymc_bftest.results import Result
from pymc_bftest.results.bayes_factor import REGIME
from pymc_bftest.results.numbers import counted
from pymc_bftest.results.rendering import Block, Heading

PRINTED_ROWS = 20
PRINTED_MODELS = 5
PRINTED_TERMS = 12


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Inclusion(Result, saved_as="Inclusion"):
    """What the draws say about each spike-and-slab element, from `inclusion`.

    Each Series and table has one row an element, labelled as ArviZ labels it, such as ``b[age]``.

    Attributes
    ----------
    inclusion, error : Series
        The posterior probability that the element is not at its null, and its standard error.
    prior_inclusion : Series
    log_bf, log_bf_error : Series
        Posterior over prior odds of inclusion, in nats, averaged over the other indicators.
    bound : Series
        "lower" or "upper" where the indicator never moved, so that ``log_bf`` is a 95% bound.
    ess : Series
        The indicator's effective sample size.
    slab : DataFrame
        Given inclusion: ``mean``, ``sd``, the 95% equal-tailed interval ``lower`` to ``upper``,
        ``prob_above_null``, and the number of ``draws`` behind them. NaN if never included.
    coef : Series
        The posterior mean, with the atom averaged in.
    priors : dict
        Each variable's prior as text, with those of its hyperparameters.

    Examples
    --------
    >>> with pm.Model():
    ...     b = bft.SpikeAndSlab("b", pm.Normal.dist(0, 1), shape=2)
    ...     y = pm.Normal("y", b, 0.1, observed=[1.0, 0.0])
    ...     result = bft.inclusion(pm.sample(cores=1, random_seed=1, quiet=True))
    >>> result.bound.to_dict()
    {'b[0]': 'lower', 'b[1]': ''}
    >>> result.top_models()["terms"].tolist()
    [('b[0]',), ('b[0]', 'b[1]')]
    """

    group: ClassVar[str] = "inclusion"

    inclusion: pd.Series
    error: pd.Series
    prior_inclusion: pd.Series
    log_bf: pd.Series
    log_bf_error: pd.Series
    bound: pd.Series
    ess: pd.Series
    slab: pd.DataFrame
    coef: pd.Series
    null: pd.Series
    visited: pd.DataFrame
    priors: dict[str, str]
    n_chains: int
    n_draws: int
    n_observations: int

    @property
    def bf(self) -> pd.Series:
        """``exp(log_bf)``: for inclusion over exclusion."""
        return np.exp(self.log_bf).rename("bf")

    @property
    def median_model(self) -> list[str]:
        """The elements whose inclusion probability is at least one half."""
        return list(self.inclusion.index[self.inclusion >= 0.5])

    def top_models(self, count: int = 10) -> pd.DataFrame:
        """The most visited patterns, up to 100: ``terms``, ``size``, ``probability``, ``error``."""
        return self.visited.head(whole_number("count", count)).rename_axis("rank")

    def summary(self) -> pd.DataFrame:
        """One row an element: the attributes above, with ``slab``'s columns as ``slab_*``."""
        names = ["prior_inclusion", "inclusion", "error", "log_bf", "log_bf_error", "bf", "bound"]
        table = pd.DataFrame({name: getattr(self, name) for name in [*names, "ess", "coef"]})
        return pd.concat([table, self.slab.add_prefix("slab_")], axis=1).assign(
            reliable=self.reliable
        )

    def _overview(self) -> list[Block]:
        signs = self.bound.map({"lower": "> ", "upper": "< ", "": ""})
        table = pd.DataFrame(
            {
                "prior": self.prior_inclusion,
                "posterior": self.inclusion.round(4),
                "error": self.error.map("{:.2g}".format),
                "Bayes factor": signs + self.bf.map("{:.3g}".format),
                "mean if included": self.slab["mean"],
                "sd if included": self.slab["sd"],
            }
        )
        models = self.top_models(PRINTED_MODELS)
        hidden = len(table) - PRINTED_ROWS
        if hidden > 0:
            table = table.sort_values("posterior", ascending=False, kind="stable")
        return [
            Heading("Inclusion probabilities, and Bayes factors for inclusion over exclusion"),
            table.head(PRINTED_ROWS),
            f"These are the most probable; summary() has the other {hidden:,}." * (hidden > 0),
            Heading("Most probable models"),
            models.assign(terms=models["terms"].map(_listed)),
            f"From {counted(self.n_chains, 'chain')} of {counted(self.n_draws, 'draw')}.",
        ]

    def _particulars(self) -> list[Block]:
        return [
            Heading("Priors"),
            [f"{name} ~ {dist}" for name, dist in self.priors.items()],
            Heading("Scope"),
            f"Sample size: {self.n_observations:,}. Probabilities are shares of the draws, and "
            "their errors are Monte Carlo standard errors.",
            REGIME,
        ]


def _listed(terms: tuple[str, ...]) -> str:
    return (", ".join(terms[:PRINTED_TERMS]) or "(none)") + ", ..." * (len(terms) > PRINTED_TERMS)
