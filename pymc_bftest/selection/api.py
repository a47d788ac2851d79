"""`select`: reads the arguments and runs the search."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import (
    RandomSeed,
    as_generator,
    flag,
    one_of,
    positive_number,
    whole_number,
)
from pymc_bftest.errors import InputError
from pymc_bftest.model_priors import BetaBinomial, ModelPrior
from pymc_bftest.results.checks import ON_FAILURE, OnFailure
from pymc_bftest.selection.data.design_matrix import FAMILIES, DesignMatrix, build_design
from pymc_bftest.selection.data.encoding import Table
from pymc_bftest.selection.data.formula import Formula
from pymc_bftest.selection.marginals.slabs import Independent, read_slab, slab_or_default
from pymc_bftest.selection.problem import SEARCHES, SelectionProblem, SubsetPrior
from pymc_bftest.selection.result import Selection
from pymc_bftest.selection.search.posterior import Settings
from pymc_bftest.tabular import as_table, existing, labelled, refuse_totals, require_same_rows

_OTHER_NAMES = {"normal": "gaussian", "binomial": "logistic", "bernoulli": "logistic"}


def select(
    X: Any = None,
    y: Any = None,
    *,
    data: Any = None,
    model: Any = None,
    family: str | None = None,
    slab: Any = None,
    model_prior: ModelPrior | None = None,
    include: Any = None,
    weights: Any = None,
    offset: Any = None,
    intercept_prior: Any = None,
    method: str = "auto",
    target_error: float = 0.005,
    max_seconds: float = 300.0,
    on_failure: OnFailure = "raise",
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    cores: int | None = None,
) -> Selection:
    """The posterior over the subsets of a regression's terms.

    Call it as ``select(X, y)``, ``select("y ~ a + b", data)`` or ``select(model)``.

    Parameters
    ----------
    X : array, DataFrame, str or pymc.Model
        Predictors without an intercept, a formula, or a regression with `SpikeAndSlab`
        coefficients. Text and categories are factors, which enter whole. An interaction enters
        only with the terms it contains. A model keeps its own data, priors and units.
    y : array_like or DataFrame
        The outcome, or the table that a formula refers to (also ``data=``).
    family : {"gaussian", "logistic", "poisson"}, default "gaussian"
    slab : GPrior, HyperG, JZS, or a Normal or Moment ``.dist()``
        The default is ``JZS()`` for a Gaussian outcome and ``pm.Normal.dist(0, 1)`` otherwise. A
        ``.dist()`` is for standardised predictors, in units of the noise for a Gaussian outcome.
    model_prior : ModelPrior, optional
        From `model_priors`. It counts the candidate terms only. The default is
        ``BetaBinomial(1, 1)``, or with over 30 terms and as many columns as rows,
        ``BetaBinomial(expected_size=min(5, n / 20))``.
    include : list, optional
        Terms that are in every model, by name or position. They have the slab too.
    weights : array_like or str, optional
        Relative precisions for a Gaussian outcome; otherwise numbers of trials or of repeats. With
        a formula, it may name a column, and so may ``offset``.
    offset : array_like or str, optional
        Added to the linear predictor, such as the log exposure.
    intercept_prior : a Normal or Moment ``.dist()``, optional
        For logistic and Poisson regressions, at the predictors' means. The default is flat.
    method : {"auto", "enumerate", "sample"}
        "auto" visits every model if that takes a few seconds, as for 25 terms under a g-prior.
    target_error : float, default 0.005
        The largest Monte Carlo standard error allowed in an inclusion probability.
    max_seconds : float, default 300
        Roughly the CPU time after which a search that has not met the target gives up.
    on_failure : {"raise", "warn"}
        With "warn", a result that missed the target comes back with ``reliable=False``.
    random_seed : int or Generator, optional
    progressbar : bool, default True
    cores : int, optional
        The default is all of them, up to 8. The result does not depend on it.

    Returns
    -------
    Selection

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> data = pd.DataFrame(rng.normal(size=(100, 3)), columns=["a", "b", "c"])
    >>> data["y"] = data["a"] + rng.normal(size=100)
    >>> sel = bft.select("y ~ a + b + c", data, slab=bft.GPrior())
    >>> sel.median_model, float(sel.prior_inclusion["a"].round(3))
    (['a'], 0.5)
    """
    one_of("method", method, SEARCHES)
    one_of("on_failure", on_failure, ON_FAILURE)
    settings = Settings(
        method=method,
        target_error=positive_number("target_error", target_error),
        max_seconds=positive_number("max_seconds", max_seconds),
        on_failure=on_failure,
        seed=int(as_generator(random_seed).integers(2**63)),
        progressbar=flag("progressbar", progressbar),
        cores=None if cores is None else whole_number("cores", cores),
    )
    if X is None or model is not None or _is_model(X):
        own = {"y": y, "data": data, "family": family, "slab": slab, "model_prior": model_prior}
        own |= {"include": include, "weights": weights, "offset": offset}
        own |= {"intercept_prior": intercept_prior, "X": None if model is None else X}
        if given := [name for name, value in own.items() if value is not None]:
            raise InputError(f"A PyMC model keeps its own data and priors: leave out {given[0]}=.")
        from pymc_bftest.selection.from_pymc import read_model

        return Selection.of(read_model(X if model is None else model, settings))

    family = _OTHER_NAMES.get(family, family) if isinstance(family, str) else family or "gaussian"
    one_of("family", family, FAMILIES)
    slab = slab_or_default(slab, family)
    if intercept_prior is not None:
        intercept_prior = read_slab("intercept_prior", intercept_prior)
        if family == "gaussian" or not isinstance(intercept_prior, Independent):
            raise InputError(
                "intercept_prior is a Normal or Moment .dist(), for logistic and Poisson "
                "regressions. A Gaussian outcome has a flat intercept; a PyMC model can have any."
            )
    design, notes = _read_data(X, y, data, family, include, {"weights": weights, "offset": offset})
    p = len(design.terms) - design.forced
    if model_prior is None:
        model_prior = default_model_prior(design.n, p, len(design.Z) - 1)
    problem = SelectionProblem(
        design=design,
        slab=slab,
        intercept_prior=intercept_prior,
        subset_prior=SubsetPrior.of(model_prior, p),
        settings=settings,
        notes=tuple(notes),
    )
    return Selection.of(problem)


def default_model_prior(n: int, terms: int, columns: int) -> ModelPrior:
    # With so many columns, a flat prior on size would put its weight on fits that interpolate.
    crowded = columns >= n - 1 and terms > 30
    return BetaBinomial(expected_size=min(5, n / 20)) if crowded else BetaBinomial()


def _is_model(thing: Any) -> bool:
    """Without importing PyMC, which arrays and formulas do not need."""
    return any(kind.__module__.startswith(("pymc.", "bambi.")) for kind in type(thing).__mro__)


def _read_data(
    X: Any, y: Any, data: Any, family: str, include: Any, by_row: dict[str, Any]
) -> tuple[DesignMatrix, list[str]]:
    if (y is None) == (data is None) or (data is not None and not isinstance(X, str)):
        raise InputError('Call select(X, y), select("y ~ a + b", data) or select(model).')
    by_row = {name: labelled(name, values) for name, values in by_row.items()}
    if not isinstance(X, str):
        table, y = as_table("X", X), labelled("y", y)
        require_same_rows(X=table, y=y, **by_row)
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y
        if isinstance(y, pd.Series) and y.name in table and np.array_equal(y, table[y.name]):
            raise InputError(f"The outcome {y.name!r} is also a column of X. Drop it from X.")
        refuse_totals("y", y)
        encoder = Table.of(table)
        return build_design(encoder.columns(table), encoder, y, family, include, **by_row)
    table = as_table("data", data if y is None else y)
    require_same_rows(data=table, **by_row)
    named = {name: label for name, label in by_row.items() if isinstance(label, str)}
    for name, label in named.items():
        if label not in table:
            raise InputError(
                f"{name} names the column {label!r}, which the data lack. "
                + existing(label, table.columns)
            )
        by_row[name] = table[label]
    formula = Formula.of(X, table, not_predictors=list(named.values()))
    columns, outcome = formula.columns(), formula.outcome()
    design, notes = build_design(columns, formula, outcome, family, include, **by_row)
    return design, formula.coding.notes + notes
