"""Posterior inclusion probabilities, with the posterior within the slab kept apart."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from pymc_bftest.results.bayes_factor import REGIME
from pymc_bftest.results.inclusion import PRINTED_MODELS, InclusionTable, joined_terms
from pymc_bftest.results.numbers import counted
from pymc_bftest.results.rendering import Block, Heading

TERMS_A_MODEL = 12


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Inclusion(InclusionTable, saved_as="Inclusion"):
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
        `summary` has these columns as ``slab_*``.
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
    summary_columns = "prior_inclusion inclusion error log_bf log_bf_error bf bound ess"

    ess: pd.Series
    slab: pd.DataFrame
    null: pd.Series
    visited: pd.DataFrame
    priors: dict[str, str]
    n_chains: int
    n_draws: int
    n_observations: int

    def _effects(self) -> dict[str, Any]:
        return {"coef": self.coef, **self.slab.add_prefix("slab_")}

    def _top_models(self, count: int) -> pd.DataFrame:
        return self.visited.head(count)

    def _overview(self) -> list[Block]:
        (table, note), models = self._leading_rows(), self.top_models(PRINTED_MODELS)
        cells = {
            "prior": table["prior_inclusion"],
            "posterior": table["inclusion"].round(4),
            "error": table["error"].map("{:.2g}".format),
            "Bayes factor": table["bound"] + table["bf"].map("{:.3g}".format),
            "mean if included": table["slab_mean"],
            "sd if included": table["slab_sd"],
        }
        return [
            Heading("Inclusion probabilities, and Bayes factors for inclusion over exclusion"),
            pd.DataFrame(cells),
            note,
            Heading("Most probable models"),
            models.assign(terms=[joined_terms(terms, TERMS_A_MODEL) for terms in models["terms"]]),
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
