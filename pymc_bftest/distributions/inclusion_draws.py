"""Reads inclusion probabilities from posterior draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy import special

from pymc_bftest.arguments import FloatArray, one_of
from pymc_bftest.distributions.inclusion_priors import describe_priors, prior_inclusion
from pymc_bftest.distributions.inclusion_result import Inclusion
from pymc_bftest.distributions.reading import group_labels, group_numbers, variable_labels
from pymc_bftest.errors import DrawsError, InputError
from pymc_bftest.model.bambi import is_bambi_model, pymc_model_of
from pymc_bftest.model.density import Block
from pymc_bftest.model.dists import constant
from pymc_bftest.model.draws import as_tree, statistic, stored_values
from pymc_bftest.model.intake import is_model
from pymc_bftest.model.partitions import SpikeAndSlabVariable, atoms_of
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.numerics.chains import (
    LARGEST_DIVERGENT_SHARE,
    LARGEST_R_HAT,
    Chains,
    autocorrelation_ess,
)
from pymc_bftest.results import Check, OnFailure, enforce
from pymc_bftest.results.checks import ON_FAILURE
from pymc_bftest.results.inclusion import RULE_OF_THREE

LARGEST_INCLUSION_ERROR = 0.05
LEAST_INDICATOR_DRAWS = 100
KEPT_MODELS = 100


def inclusion(
    idata: xr.DataTree,
    *,
    model: pm.Model | None = None,
    var_names: str | Sequence[str] | None = None,
    on_failure: OnFailure = "raise",
) -> Inclusion:
    """The inclusion probability of each `SpikeAndSlab` element, and its posterior if included.

    Parameters
    ----------
    idata : DataTree
        From ``pm.sample()``.
    model : Model, optional
        By default, the model of the ``with`` context.
    var_names : str or list of str, optional
        By default, every spike-and-slab variable.
    on_failure : {"raise", "warn"}
        What to do if the chains have not converged.

    Examples
    --------
    >>> with pm.Model():
    ...     effect = bft.SpikeAndSlab("effect", pm.Normal.dist(0, 1))
    ...     mean = pm.Normal("mean", effect, 0.2, observed=0.48)
    ...     result = bft.inclusion(pm.sample(cores=1, random_seed=1, quiet=True))
    >>> bool(abs(result.inclusion["effect"] - 0.758) < 4 * result.error["effect"])
    True
    """
    one_of("on_failure", on_failure, ON_FAILURE)
    idata, model = as_tree(idata), _model(model)
    variables = _chosen(model, var_names)
    posterior = idata.children["posterior"].to_dataset()
    read = [_read(model, variable, posterior) for variable in variables]
    included, values, null = (np.concatenate(part, axis=-1) for part in zip(*read, strict=True))
    index = pd.Index(variable_labels(model, variables))

    # Elements of a group share an indicator, so each is analysed once.
    group = group_numbers(variables)
    indicators = included[..., np.unique(group, return_index=True)[1]]
    terms = group_labels(model, variables)
    priors = [prior_inclusion(model, variable) for variable in variables]
    table = _probabilities(indicators, *(np.concatenate(p) for p in zip(*priors, strict=True)))

    checks = _checks(indicators, table, terms, statistic(idata, "diverging"))
    enforce(checks, on_failure)
    table = table.iloc[group].set_axis(index)
    return Inclusion(
        **{name: table[name] for name in table},
        slab=_within_slab(included, values, null).set_axis(index),
        coef=pd.Series(values.mean(axis=(0, 1)), index, name="coef"),
        null=pd.Series(null, index, name="null"),
        visited=_top_models(indicators, terms),
        priors=describe_priors(model, variables),
        n_chains=included.shape[0],
        n_draws=included.shape[1],
        n_observations=sum(int(np.prod(shape_of(rv))) for rv in model.observed_RVs),
        checks=checks,
        notes=_notes(table),
    )


def _model(model: Any) -> pm.Model:
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    model = pymc_model_of(model) if is_bambi_model(model) else model
    if not is_model(model):
        raise InputError("Pass the PyMC model as model=, or call this inside `with model:`.")
    return model.root


def _chosen(model: pm.Model, var_names: Any) -> list[SpikeAndSlabVariable]:
    found = {variable.name: variable for variable in atoms_of(model)}
    if not found:
        raise InputError(
            "The model has no bft.SpikeAndSlab variable, so nothing in it can equal a null "
            "exactly. Give one that prior, or test a continuous parameter with bft.point_null."
        )
    names = [var_names] if isinstance(var_names, str) else var_names or found
    for name in names:
        one_of("var_names", name, found)
    return [found[name] for name in dict.fromkeys(names)]


def _read(
    model: pm.Model, variable: SpikeAndSlabVariable, posterior: xr.Dataset
) -> tuple[NDArray[np.bool_], FloatArray, FloatArray]:
    """Whether each element is included and its value, as (chain, draw, element), and its null."""

    def stored(name: str, shape: tuple[int, ...]) -> Any:
        if name not in posterior:
            raise DrawsError(
                f"The draws lack '{name}'. Either they come from another model, or var_names= left "
                "it out: sample again with it."
            )
        block = Block(name, variable.slab, variable.slab, shape, slice(0), discrete=False)
        values = stored_values(model, block, posterior[name])
        return values.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)

    shape, null = variable.groups.shape, constant(variable.null)
    null = np.broadcast_to(np.nan if null is None else null, shape).ravel()
    random_null = np.isnan(null).any()
    if variable.name in posterior or random_null:
        values = stored(variable.name, shape)
        if not random_null and variable.indicator.name not in posterior:
            return values != null, values, null
    else:
        values = stored(variable.slab.name, shape)
    indicator = stored(variable.indicator.name, shape_of(variable.indicator))
    included = indicator[..., variable.groups.ravel()] != 0
    if variable.name not in posterior:
        return included, np.where(included, values, null), null
    if not random_null and (~included & (values != null)).any():
        raise DrawsError(
            f"Excluded draws of '{variable.name}' differ from the model's null, so they come from "
            "another model. Sample this one."
        )
    return included, values, null


def _probabilities(
    indicators: NDArray[np.bool_], prior: FloatArray, prior_error: FloatArray
) -> pd.DataFrame:
    chains, draws, _ = indicators.shape
    if chains * draws < LEAST_INDICATOR_DRAWS or draws < LEAST_INDICATOR_DRAWS / 10:
        raise DrawsError(
            f"{chains * draws} draws are too few to estimate a probability and its error. Keep at "
            f"least {LEAST_INDICATOR_DRAWS}; PyMC's default is enough."
        )
    share = indicators.mean(axis=(0, 1))
    moved = (share > 0) & (share < 1)
    ess = np.array([autocorrelation_ess(x.astype(float)) for x in indicators.transpose(2, 0, 1)])
    # An indicator that never moved shows nothing of its own mixing, so it is given the others'.
    ess[~moved] = np.median(ess[moved]) if moved.any() else chains * draws
    edge = np.minimum(RULE_OF_THREE / ess, 0.5)
    bounded = np.where(moved, share, np.clip(share, edge, 1 - edge))
    error = np.where(moved, np.sqrt(share * (1 - share) / ess), 1 / ess)
    decided = (prior == 0) | (prior == 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_bf = special.logit(bounded) - special.logit(prior)
        log_error = np.hypot(error / (share * (1 - share)), prior_error / (prior * (1 - prior)))
    return pd.DataFrame(
        {
            "inclusion": share,
            "error": np.where(decided, 0.0, error),
            "prior_inclusion": prior,
            "log_bf": np.where(decided, np.nan, log_bf),
            "log_bf_error": np.where(moved, log_error, np.nan),
            "bound": np.where(moved | decided, "", np.where(share == 1, "lower", "upper")),
            "ess": ess,
        }
    )


def _checks(
    indicators: NDArray[np.bool_], table: pd.DataFrame, terms: list[str], diverging: Any
) -> tuple[Check, ...]:
    def longer(worst: int) -> str:
        return f"The chains have not converged for '{terms[worst]}'. Sample for longer."

    errors = table["error"].to_numpy()
    advice = longer(errors.argmax())
    checks = [Check.at_most("largest error", errors.max(), LARGEST_INCLUSION_ERROR, advice)]
    # R-hat says little about an indicator that moved only a few times; its error says more.
    common = np.flatnonzero(table["inclusion"].between(0.02, 0.98))
    if len(common):
        r_hats = Chains(indicators[..., common].astype(float), terms).r_hats
        advice = longer(common[r_hats.argmax()])
        checks.append(Check.at_most("R-hat", r_hats.max(), LARGEST_R_HAT, advice))
    if diverging is not None and diverging.any():
        limit = int(LARGEST_DIVERGENT_SHARE * indicators.shape[0] * indicators.shape[1])
        advice = "NUTS missed part of the posterior. Raise target_accept, or reparameterise."
        checks.append(Check.at_most("divergences", diverging.sum(), limit, advice))
    return tuple(checks)


def _within_slab(included: NDArray[np.bool_], values: FloatArray, null: FloatArray) -> pd.DataFrame:
    rows = np.full((len(null), 5), np.nan)
    for j in np.flatnonzero(included.any(axis=(0, 1))):
        draws = values[..., j][included[..., j]]
        sd = draws.std(ddof=1) if len(draws) > 1 else np.nan
        above = np.heaviside(draws - null[j], 0).mean()
        rows[j] = draws.mean(), sd, *np.quantile(draws, [0.025, 0.975]), above
    table = pd.DataFrame(rows, columns=["mean", "sd", "lower", "upper", "prob_above_null"])
    return table.assign(draws=included.sum(axis=(0, 1)))


def _top_models(indicators: NDArray[np.bool_], terms: list[str]) -> pd.DataFrame:
    flat = indicators.reshape(-1, len(terms))
    visits, _ = pd.factorize(np.array([row.tobytes() for row in np.packbits(flat, axis=1)], object))
    rows = []
    for pattern in np.argsort(-np.bincount(visits), kind="stable")[:KEPT_MODELS]:
        here = (visits == pattern).astype(float)
        chosen = [terms[j] for j in np.flatnonzero(flat[here.argmax()])]
        ess = autocorrelation_ess(here.reshape(indicators.shape[:2]))
        error = max(here.std() / np.sqrt(ess), 1 / ess)
        rows.append((tuple(chosen), len(chosen), here.mean(), error))
    return pd.DataFrame(rows, columns=["terms", "size", "probability", "error"])


def _notes(table: pd.DataFrame) -> tuple[str, ...]:
    notes = []
    if (table["bound"] != "").any():
        notes.append(
            "Where an indicator never moved, the Bayes factor is a 95% bound. For its value, "
            "compare the models with and without the term, using bft.bayes_factor."
        )
    if table["prior_inclusion"].isna().any():
        notes.append(
            "A Potential or an improper prior bears on some indicators, so their prior "
            "probabilities and Bayes factors are unknown."
        )
    return tuple(notes)
