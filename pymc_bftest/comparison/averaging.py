"""Draws from the mixture of several models' posteriors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_bftest.arguments import IntArray, RandomSeed, as_generator, flag, whole_number
from pymc_bftest.comparison.fits import as_pair
from pymc_bftest.comparison.members import Member
from pymc_bftest.errors import InputError
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.results import Comparison, OnFailure, enforce

AVERAGED_CHAINS = 4


def average(
    comparison: Comparison,
    *,
    var_names: Sequence[str] | None = None,
    absent: float | Mapping[str, float] = 0.0,
    predictive: bool = True,
    draws: int = 1000,
    fits: Mapping[str, Any] | None = None,
    on_failure: OnFailure = "raise",
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Model-averaged draws: each comes from one model, in proportion to its probability.

    Parameters
    ----------
    comparison : Comparison
        From `compare`. A model that it holds no draws for gets them from the integral that gave its
        evidence, or else from MCMC.
    var_names : list of str, optional
        The variables to keep; by default all. Variables are matched across models by name, and
        their elements by coordinate label.
    absent : float or dict, default 0
        The value of a variable, or an element, in a model that lacks it. Zero suits a coefficient;
        give others by name, such as ``{"nu": np.nan}``.
    predictive : bool, default True
        Whether to add ``posterior_predictive`` and ``observed_data``, for observed variables.
    draws : int, default 1000
        For each of four chains.
    fits : dict, optional
        Models or ``(model, idata)`` pairs by name, for a comparison that was loaded from a file.
    on_failure, sample_kwargs, random_seed, progressbar
        As for `evidence`. By default, ``sample_kwargs`` are those of the comparison.

    Returns
    -------
    xarray.DataTree
        ``sample_stats["model"]`` names each draw's model. A variable that some model lacks has
        the attribute ``value_where_absent``.

    Examples
    --------
    >>> y = [0.9, 1.4, 0.3, 1.8]
    >>> with pm.Model() as effect:
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=y)
    >>> with pm.Model() as no_effect:
    ...     _ = pm.Normal("y", 0, 1, observed=y)
    >>> table = bft.compare({"effect": effect, "no effect": no_effect})
    >>> averaged = bft.average(table, predictive=False, random_seed=1, progressbar=False)
    >>> float((averaged.posterior["mu"] == 0).mean().round(2))
    0.24
    """
    if not isinstance(comparison, Comparison):
        raise InputError(
            f"average takes what bft.compare returns, not a {type(comparison).__name__}."
        )
    predictive, progressbar = flag("predictive", predictive), flag("progressbar", progressbar)
    rng, table = as_generator(random_seed), comparison.summary()
    # Each model's count of draws is within one of its expected value.
    total = AVERAGED_CHAINS * whole_number("draws", draws)
    chosen = systematic_resample(table["weight"].to_numpy(), total, rng)
    labels = table.index.to_numpy(dtype=object)[rng.permutation(chosen)]
    members = [
        Member(
            name,
            *_fit_of(comparison, fits or {}, name),
            comparison.evidences[name],
            np.flatnonzero(labels == name),
        )
        for name in table.index
        if name in labels
    ]
    for member in members:
        member.choose_draws(total, rng, progressbar, sample_kwargs)
    checks = [check for member in members for check in member.checks]
    enforce(checks, on_failure)

    known = [name for evidence in comparison.evidences.values() for name in evidence.priors]
    posteriors = _selected(members, var_names, absent, known)
    groups = {"posterior": _mixed(posteriors, absent)}
    if predictive and any(member.model.observed_RVs for member in members):
        groups |= _mixed_predictions({member: member.predict(rng) for member in members})
    by_chain = ("chain", "draw"), labels.reshape(AVERAGED_CHAINS, -1)
    groups["sample_stats"] = xr.Dataset({"model": by_chain}, _sample_coords(total))
    reliable = comparison.reliable and all(check.passed for check in checks)
    groups["posterior"].attrs = {"inference_library": "pymc_bftest", "reliable": int(reliable)}
    return xr.DataTree.from_dict(groups)


def _fit_of(comparison: Comparison, fits: Mapping[str, Any], name: str) -> tuple[Any, Any]:
    evidence = comparison.evidences[name]
    if name in fits:
        return as_pair(name, fits[name])
    if evidence.model is None:
        raise InputError(
            f"A saved result does not hold the model '{name}'. Pass it as "
            f"fits={{{name!r}: (model, idata)}}."
        )
    return evidence.model, evidence.idata


def _selected(
    members: list[Member], var_names: Sequence[str] | None, absent: Any, free: list[str]
) -> dict[Member, xr.Dataset]:
    wanted = [var_names] if isinstance(var_names, str) else var_names
    known = {*free, *(str(name) for member in members for name in member.posterior)}
    for name in [*(wanted or ()), *(absent if isinstance(absent, Mapping) else ())]:
        if name not in known:
            raise InputError(f"No model has a variable '{name}'. They have {sorted(known)}.")
    if wanted is None:
        return {m: m.posterior for m in members}
    return {m: m.posterior[[name for name in wanted if name in m.posterior]] for m in members}


def _mixed(parts: Mapping[Member, xr.Dataset], absent: Any) -> xr.Dataset:
    """Each model's draws in its places, with ``absent`` for what it lacks."""
    mixed, total = xr.Dataset(), sum(len(member.places) for member in parts)
    for name in dict.fromkeys(name for part in parts.values() for name in part.data_vars):
        fill = absent.get(name, 0.0) if isinstance(absent, Mapping) else absent
        holders = {m: x[name].transpose("draw", ...) for m, x in parts.items() if name in x}
        arrays = _aligned(str(name), holders, fill)
        dims, shape = arrays[0].dims[1:], arrays[0].shape[1:]
        lacking = len(holders) < len(parts) or any(a.shape[1:] != shape for a in holders.values())
        values = np.full((total, *shape), fill, np.result_type(*arrays, *([float] * lacking)))
        for member, array in zip(holders, arrays, strict=True):
            values[member.places] = array
        attrs = {"value_where_absent": float(fill)} if lacking else {}
        coords = {dim: arrays[0][dim] for dim in dims}
        values = values.reshape(AVERAGED_CHAINS, total // AVERAGED_CHAINS, *shape)
        array = xr.DataArray(values, coords, ("chain", "draw", *dims), attrs=attrs)
        # Where models gave one dimension different labels, each variable keeps its own.
        clashes = [dim for dim in dims if dim in mixed.dims and not array[dim].equals(mixed[dim])]
        mixed[name] = array.rename({dim: f"{name}_{dim}" for dim in clashes})
    return mixed.assign_coords(_sample_coords(total))


def _aligned(name: str, holders: Mapping[Member, xr.DataArray], fill: float) -> list[xr.DataArray]:
    """Elements are matched by the labels of named dimensions; unnamed ones must agree in length."""
    (owner, first), *others = holders.items()
    for member, array in others:
        unlabelled = [d for d in first.dims[1:] if member.model.coords.get(d) is None]
        if array.dims != first.dims or any(array.sizes[d] != first.sizes[d] for d in unlabelled):
            raise InputError(
                f"'{name}' has dimensions {dict(list(first.sizes.items())[1:])} in '{owner.name}' "
                f"and {dict(list(array.sizes.items())[1:])} in '{member.name}', so its elements "
                "cannot be matched. Give both the same dims, with labels, or leave it out with "
                "var_names."
            )
    return list(xr.align(*holders.values(), join="outer", exclude=["draw"], fill_value=fill))


def _mixed_predictions(trees: Mapping[Member, xr.DataTree]) -> dict[str, xr.Dataset]:
    """Under the names and labels of the most probable model."""
    observed, parts = next(iter(trees.values()))["observed_data"].to_dataset(), {}
    for member, tree in trees.items():
        own, predicted = tree["observed_data"], tree["posterior_predictive"]
        part = {}
        for name, data in observed.data_vars.items():
            equal = [n for n, other in own.data_vars.items() if np.array_equal(other, data)]
            if not equal:
                raise InputError(
                    f"'{member.name}' does not observe the values of '{name}' as one variable in "
                    "the same order, so predictions cannot be matched. Pass predictive=False."
                )
            values = predicted[str(name if name in equal else equal[0])].to_numpy()[0]
            part[name] = (("draw", *data.dims), values.reshape(-1, *data.shape))
        parts[member] = xr.Dataset(part, observed.coords)
    return {"posterior_predictive": _mixed(parts, 0), "observed_data": observed}


def _sample_coords(total: int) -> dict[str, IntArray]:
    return {"chain": np.arange(AVERAGED_CHAINS), "draw": np.arange(total // AVERAGED_CHAINS)}
