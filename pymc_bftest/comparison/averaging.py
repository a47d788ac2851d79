"""Draws from the mixture of several models' posteriors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_bftest.arguments import FloatArray, IntArray, RandomSeed, as_generator, flag, whole_number
from pymc_bftest.audit.prepare import audited_draws
from pymc_bftest.comparison.fits import as_pair
from pymc_bftest.errors import InputError
from pymc_bftest.integration.mcmc import sample_posterior
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import as_tree
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.quantities import Quantities
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.results import Check, Comparison, OnFailure, enforce

CHAINS = 4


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
        From `compare`. Models that it holds no draws for are sampled.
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
        As for `evidence`.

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
    labels = table.index.to_numpy(dtype=object)[
        _allocate(table["weight"], whole_number("draws", draws), rng)
    ]
    members = [
        _Member(
            name, *_fit_of(comparison, fits or {}, name), np.flatnonzero(labels.ravel() == name)
        )
        for name in table.index
        if name in labels
    ]
    for member in members:
        member.choose_draws(labels.shape, rng, progressbar, sample_kwargs or {})
    checks = [check for member in members for check in member.checks]
    enforce(checks, on_failure)

    posteriors = [member.posterior for member in members]
    known = [name for name, evidence in comparison.evidences.items() for name in evidence.priors]
    posteriors = _selected(posteriors, var_names, absent, known)
    groups = {"posterior": _mixed(posteriors, members, labels.shape, absent)}
    if predictive and any(member.model.observed_RVs for member in members):
        predictions = [member.predict(rng) for member in members]
        groups |= _mixed_predictions(predictions, members, labels.shape)
    groups["sample_stats"] = xr.Dataset(
        {"model": (("chain", "draw"), labels)}, _sample_coords(labels.shape)
    )
    reliable = comparison.reliable and all(check.passed for check in checks)
    groups["posterior"].attrs = {"inference_library": "pymc_bftest", "reliable": int(reliable)}
    return xr.DataTree.from_dict(groups)


def _allocate(weights: Any, draws: int, rng: np.random.Generator) -> IntArray:
    """Each draw's model, with counts within one of their expected values."""
    return rng.permutation(systematic_resample(np.asarray(weights), CHAINS * draws, rng)).reshape(
        CHAINS, draws
    )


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


class _Member:
    """One model, and the ``places`` that it fills among the flattened averaged draws."""

    def __init__(self, name: str, model: Any, idata: Any, places: IntArray) -> None:
        self.name, self.model, self._idata, self.places = name, as_pymc_model(model), idata, places
        self.checks: list[Check] = []

    def choose_draws(
        self,
        shape: tuple[int, ...],
        rng: np.random.Generator,
        progressbar: bool,
        sample_kwargs: Mapping[str, Any],
    ) -> None:
        if not self.model.free_RVs:
            self.posterior = self._as_modelled = xr.Dataset(
                coords={"draw": np.arange(len(self.places))}
            )
            return
        if self._idata is None:
            self._idata = sample_posterior(self.model, rng, progressbar, **sample_kwargs)
        density = ModelDensity(self.model)
        audited = audited_draws(density, self._idata, rng)
        continuous = np.flatnonzero(~density.discrete).tolist()
        if continuous:
            names = [f"{self.name}: {density.owners[column]}" for column in continuous]
            self.checks = Chains(
                audited.points[..., continuous], names, audited.divergences
            ).checks()
        # Stretching the places over the source keeps each chain's order and autocorrelation.
        n_chains, n_draws = audited.points.shape[:2]
        source = self.places * (n_chains * n_draws) // np.prod(shape)
        chain, draw = (xr.DataArray(index, dims="place") for index in np.divmod(source, n_draws))
        self.posterior, self._as_modelled = (
            tree["posterior"]
            .to_dataset()
            .isel(chain=chain, draw=draw)
            .drop_vars(["chain", "draw"], errors="ignore")
            .rename(place="draw")
            for tree in (as_tree(self._idata), audited.idata)
        )
        self._report_intercepts(density, audited.points.reshape(-1, density.dim)[source])

    def _report_intercepts(self, density: ModelDensity, points: FloatArray) -> None:
        """As Bambi does, also in draws that it did not make."""
        quantities = Quantities(self.model)
        for name, alias in quantities.aliases.items():
            values = quantities.evaluate(name, density.constrain(points))
            like = self.posterior[name if name in self.posterior else alias].transpose("draw", ...)
            self.posterior = self.posterior.assign({name: like.copy(data=values)})
            self.posterior = self.posterior.drop_vars(alias, errors="ignore")

    def predict(self, rng: np.random.Generator) -> xr.DataTree:
        if not self.model.observed_RVs:
            raise InputError(
                f"'{self.name}' has no observed variable to predict. Pass predictive=False."
            )
        trace = self._as_modelled.assign_coords(draw=np.arange(len(self.places))).expand_dims(
            chain=[0]
        )
        if self.model.free_RVs:
            return pm.sample_posterior_predictive(
                trace, self.model, random_seed=rng, progressbar=False
            )
        prior = pm.sample_prior_predictive(len(self.places), self.model, random_seed=rng)
        prior["posterior_predictive"] = prior["prior_predictive"].to_dataset()
        return prior


def _selected(
    posteriors: list[xr.Dataset], var_names: Sequence[str] | None, absent: Any, free: list[str]
) -> list[xr.Dataset]:
    wanted = [var_names] if isinstance(var_names, str) else var_names
    known = {*free, *(str(name) for posterior in posteriors for name in posterior.data_vars)}
    for name in [*(wanted or ()), *(absent if isinstance(absent, Mapping) else ())]:
        if name not in known:
            raise InputError(f"No model has a variable '{name}'. They have {sorted(known)}.")
    return [p if wanted is None else p[[name for name in wanted if name in p]] for p in posteriors]


def _mixed(
    parts: list[xr.Dataset], members: list[_Member], shape: tuple[int, ...], absent: Any
) -> xr.Dataset:
    mixed = {}
    for name in dict.fromkeys(name for part in parts for name in part.data_vars):
        fill = absent.get(name, 0.0) if isinstance(absent, Mapping) else absent
        holders = {
            m: part[name].transpose("draw", ...)
            for m, part in zip(members, parts, strict=True)
            if name in part
        }
        arrays = _aligned(str(name), holders, fill)
        first = arrays[0]
        lacking = len(holders) < len(members) or any(
            a.shape[1:] != first.shape[1:] for a in holders.values()
        )
        values = np.full(
            (np.prod(shape), *first.shape[1:]), fill, np.result_type(*arrays, *([float] * lacking))
        )
        for member, array in zip(holders, arrays, strict=True):
            values[member.places] = array
        mixed[name] = xr.DataArray(
            values.reshape(*shape, *first.shape[1:]),
            dims=("chain", *first.dims),
            coords={dim: first[dim] for dim in first.dims[1:]},
            attrs={"value_where_absent": float(fill)} if lacking else {},
        )
    return _sharing_labels(mixed).assign_coords(_sample_coords(shape))


def _aligned(name: str, holders: Mapping[_Member, xr.DataArray], fill: float) -> list[xr.DataArray]:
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


def _sharing_labels(arrays: dict[Any, xr.DataArray]) -> xr.Dataset:
    """Where models gave one dimension different labels, each variable keeps its own."""
    dataset = xr.Dataset()
    for name, array in arrays.items():
        clashes = [
            d for d in array.dims[2:] if d in dataset.dims and not array[d].equals(dataset[d])
        ]
        dataset[name] = array.rename({dim: f"{name}_{dim}" for dim in clashes})
    return dataset


def _mixed_predictions(
    trees: list[xr.DataTree], members: list[_Member], shape: tuple[int, ...]
) -> dict[str, xr.Dataset]:
    """Under the names and labels of the most probable model."""
    observed = trees[0]["observed_data"].to_dataset()
    parts = []
    for tree, member in zip(trees, members, strict=True):
        own, predicted = tree["observed_data"], tree["posterior_predictive"]
        part = {}
        for name, data in observed.data_vars.items():
            twins = [n for n, other in own.data_vars.items() if np.array_equal(other, data)]
            if not twins:
                raise InputError(
                    f"'{member.name}' does not observe the values of '{name}' as one variable in "
                    "the same order, so predictions cannot be matched. Pass predictive=False."
                )
            values = predicted[str(name if name in twins else twins[0])].to_numpy()[0]
            part[name] = (("draw", *data.dims), values.reshape(-1, *data.shape))
        parts.append(xr.Dataset(part, observed.coords))
    return {"posterior_predictive": _mixed(parts, members, shape, 0), "observed_data": observed}


def _sample_coords(shape: tuple[int, ...]) -> dict[str, IntArray]:
    return {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
