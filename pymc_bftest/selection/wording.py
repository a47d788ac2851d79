"""What a selection prints, and what its report adds."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_bftest.results.numbers import counted
from pymc_bftest.results.rendering import Block, Heading
from pymc_bftest.tabular import listed

if TYPE_CHECKING:
    from pymc_bftest.selection.result import Selection

MOST_ROWS = 25
MOST_FACTORS = 10
MOST_LEVELS = 12
SCOPE = (
    "Inclusion probabilities are conditional on this list of candidates, the slab and the model "
    "prior. They concentrate on the true terms if the effects stay fixed as n grows, or, in a "
    "growing model space, if every effect stays above the order of sqrt(log p / n). Smaller "
    "effects, such as local alternatives, tend to be excluded. Average over models to predict; use "
    "the median model or a stated loss to select."
)


def _terms(terms: Sequence[Hashable]) -> str:
    return ", ".join(map(str, terms)) or "(none)"


def _leading(selection: "Selection") -> pd.DataFrame:
    table = selection.summary()
    return table if len(table) <= MOST_ROWS else table.nlargest(MOST_ROWS, "inclusion")


def _levels(selection: "Selection", shown: slice, most: int) -> list[str]:
    def saved(level: object) -> object:
        return level if isinstance(level, int | float) else str(level)

    factors = list(selection.levels.items())[shown]
    return [f"Levels of {name}: {listed(map(saved, found), most)}." for name, found in factors]


def overview(selection: "Selection") -> list[Block]:
    problem, table = selection.problem, _leading(selection)
    design, best = problem.design, selection.top_models(1).iloc[0]
    shown = pd.DataFrame(
        {
            "inclusion": table["inclusion"].map("{:.3f}".format),
            "error": table["error"].map("{:.4f}".format),
            "prior": table["prior_inclusion"].map("{:.3g}".format),
            "log_bf": [
                "" if np.isnan(value) else f"{'> ' * bound}{value:.2f}"
                for value, bound in zip(table["log_bf"], table["bound"], strict=True)
            ],
            "coef": table["coef"].map(lambda value: "" if np.isnan(value) else f"{value:.4g}"),
        }
    )
    hidden = len(selection.inclusion) - len(table)
    return [
        Heading(
            f"Selection among {counted(problem.space.p, 'term')} for {design.outcome} "
            f"({design.family}, {counted(design.n, 'observation')})"
        ),
        shown if selection.error.any() else shown.drop(columns="error"),
        f"{counted(hidden, 'less probable term')} are in summary()." if hidden else "",
        "log_bf is for inclusion over exclusion; coef is averaged over models. An excluded term "
        "may have an effect too small to detect: see detection_limits().",
        *_levels(selection, slice(MOST_FACTORS), MOST_LEVELS),
        "The other factors' levels are in levels." if len(selection.levels) > MOST_FACTORS else "",
        f"Median-probability model: {_terms(selection.median_model)}.",
        f"Highest-probability model ({best['probability']:.3g}): {_terms(best['terms'])}.",
        f"Slab: {problem.slab.describe(design.total_weight)}.",
        f"Model prior: {problem.subset_prior.words}.",
        f"{selection.found.account}.",
    ]


def particulars(selection: "Selection") -> list[Block]:
    problem, top = selection.problem, selection.top_models(5)
    design, exact = problem.design, problem.marginal.exact
    top["terms"] = top["terms"].map(_terms)
    priors = []
    if design.has_intercept:
        intercept = problem.intercept_prior.describe(0) if problem.intercept_prior else "flat"
        priors.append(f"Intercept, at the predictors' means: {intercept}.")
        priors += (
            ["Noise: Jeffreys' prior, proportional to 1/sigma."]
            if design.family == "gaussian"
            else []
        )
    method = f"Marginal likelihoods: {problem.marginal.method}."
    if not exact:
        largest = np.abs(selection.found.leaders.correction[:10]).max()
        method += f" On the ten leading models the correction was at most {largest:.2g} nats."
    limits = selection.detection_limits()
    if len(limits) > MOST_ROWS:
        limits = limits.iloc[
            np.argsort(-np.abs(limits["coef"] / limits["beta_min"]).to_numpy())[:MOST_ROWS]
        ]
    counts = list(map(len, selection.levels.values()))
    abridged = len(counts) > MOST_FACTORS or max(counts, default=0) > MOST_LEVELS
    groups = selection.signal_groups().head(10)
    groups["terms"] = groups["terms"].map(_terms)
    return [
        Heading("Leading models"),
        top.drop(columns=["error", "correction"]) if exact else top,
        Heading("Limits of detection"),
        limits,
        Heading("Correlated terms that share a signal") if len(groups) else "",
        groups,
        Heading("Factors") if abridged else "",
        _levels(selection, slice(1000), 300) if abridged else "",
        Heading("Method"),
        [*priors, method],
        Heading("Scope"),
        SCOPE,
    ]
