"""One model's share of a model average: its draws, and its predictions."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import applys_between

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.audit.prepare import audited_draws
from pymc_bftest.comparison.evidence_job import EvidenceJob, EvidenceOptions
from pymc_bftest.comparison.fits import LARGEST_SHARED_ERROR
from pymc_bftest.errors import BFTestError, InputError
from pymc_bftest.integration.mcmc import sample_posterior
from pymc_bftest.integration.posterior import posterior_points
from pymc_bftest.model.bambi import names_to_store
from pymc_bftest.model.batched.pointwise import python_mode
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import as_tree
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.ops import is_a
from pymc_bftest.model.quantities import Quantities
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.results import Check, Evidence

#: Up to this many operations in all the draws, Python is done before a compiler would be.
MOST_INTERPRETED = 300_000


class Member:
    """One model, and the ``places`` that it fills among the flattened averaged draws."""

    def __init__(
        self, name: str, model: Any, idata: Any, evidence: Evidence, places: IntArray
    ) -> None:
        self.name, self.model, self.places = name, as_pymc_model(model), places
        self._given, self._idata, self._evidence = model, idata, evidence
        self.checks: list[Check] = []
        self.posterior = self._as_modelled = xr.Dataset(coords={"draw": np.arange(len(places))})

    def choose_draws(
        self,
        total: int,
        rng: np.random.Generator,
        progressbar: bool,
        sample_kwargs: Mapping[str, Any] | None,
    ) -> None:
        if not self.model.free_RVs:
            return
        density, options = ModelDensity(self.model), EvidenceOptions.of(self._evidence)
        if sample_kwargs is not None:
            options = replace(options, sample_kwargs=sample_kwargs)
        points = self._without_mcmc(density, options, rng) if self._idata is None else None
        if points is not None:
            self.posterior = self._as_modelled = _as_dataset(density, points)
        else:
            if self._idata is None:
                self._idata = sample_posterior(
                    self.model, rng, progressbar, **options.sample_kwargs
                )
            points = self._from_chains(density, total, rng)
        self._report_intercepts(density, points)

    def _without_mcmc(
        self, density: ModelDensity, options: EvidenceOptions, rng: np.random.Generator
    ) -> FloatArray | None:
        """From the evidence's own integral, made again if it was lost or is out of date."""
        evidence = self._evidence
        integral = evidence.integral if self._given is evidence.model else None
        if integral is None or _data_have_changed(integral.model):
            with suppress(BFTestError):
                job = EvidenceJob(self.model, None, options, rng, LARGEST_SHARED_ERROR)
                evidence = job.run()
                integral, self._idata = evidence.integral, evidence.idata
        if integral is None or not evidence.reliable or self._idata is not None:
            return None
        return posterior_points(integral, density, len(self.places), rng)

    def _from_chains(self, density: ModelDensity, total: int, rng: np.random.Generator) -> Any:
        audited = audited_draws(density, self._idata, rng)
        if continuous := np.flatnonzero(~density.discrete).tolist():
            names = [f"{self.name}: {density.owners[column]}" for column in continuous]
            chains = Chains(audited.points[..., continuous], names, audited.divergences)
            self.checks = chains.checks()
        # Stretching the places over the source keeps each chain's order and autocorrelation.
        n_chains, n_draws = audited.points.shape[:2]
        source = self.places * (n_chains * n_draws) // total
        chain, draw = (xr.DataArray(index, dims="place") for index in np.divmod(source, n_draws))
        self.posterior, self._as_modelled = (
            tree["posterior"]
            .to_dataset()
            .isel(chain=chain, draw=draw)
            .drop_vars(["chain", "draw"], errors="ignore")
            .rename(place="draw")
            for tree in (as_tree(self._idata), audited.idata)
        )
        return audited.points.reshape(-1, density.dim)[source]

    def _report_intercepts(self, density: ModelDensity, points: FloatArray) -> None:
        """Gives intercepts for uncentred predictors, as Bambi does, whoever made the draws."""
        quantities = Quantities(self.model)
        for name, alias in quantities.aliases.items():
            values = quantities.evaluate(name, density.constrain(points))
            like = self.posterior[name if name in self.posterior else alias].transpose("draw", ...)
            self.posterior = self.posterior.assign({name: like.copy(data=values)})
            self.posterior = self.posterior.drop_vars(alias, errors="ignore")

    def predict(self, rng: np.random.Generator) -> xr.DataTree:
        model, size = self.model, len(self.places)
        if not model.observed_RVs:
            raise InputError(
                f"'{self.name}' has no observed variable to predict. Pass predictive=False."
            )
        nodes = list(applys_between(model.free_RVs, model.observed_RVs))
        loops = any(is_a(node.op, "Scan") for node in applys_between([], model.observed_RVs))
        settings: dict[str, Any] = {"random_seed": rng}
        if size * len(nodes) <= MOST_INTERPRETED and not loops:
            settings["compile_kwargs"] = {"mode": python_mode(model.observed_RVs, rewrite=False)}
        if model.free_RVs:
            trace = self._as_modelled.assign_coords(draw=np.arange(size)).expand_dims(chain=[0])
            return pm.sample_posterior_predictive(trace, model, progressbar=False, **settings)
        prior = pm.sample_prior_predictive(size, model, **settings)
        prior["posterior_predictive"] = prior["prior_predictive"].to_dataset()
        return prior


def _data_have_changed(model: Any) -> bool:
    """A density reads each ``pm.Data`` once, and its copy reads them again."""
    density, points = model.density, model.structure.prior_points[:8]
    if not density.model.data_vars:
        return False
    now = density.with_terms(density.terms).log_density(points)
    return not np.array_equal(density.log_density(points), now, equal_nan=True)


def _as_dataset(density: ModelDensity, points: FloatArray) -> xr.Dataset:
    """The variables that ``pm.sample`` would store, with its dimensions and labels."""
    quantities, free = Quantities(density.model), density.constrain(points)
    stored, arrays = names_to_store(density.model) or quantities.names, {}
    for name in [name for name in quantities.names if name in stored]:
        values = free[name] if name in free else quantities.evaluate(name, free)
        axes = quantities.axes(name, values.shape[1:])
        arrays[name] = xr.DataArray(np.array(values), axes, ("draw", *axes))
    # A null model holds its fixed intercept only under the name that Bambi reports.
    for name, alias in quantities.aliases.items():
        if name not in arrays:
            values = quantities.evaluate(name, free)
            axes = quantities.axes(alias, values.shape[1:])
            arrays[alias] = xr.DataArray(np.array(values), axes, ("draw", *axes))
    return xr.Dataset(arrays)
