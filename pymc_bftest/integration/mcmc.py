"""MCMC runs that the library starts for itself."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_bftest.arguments import whole_number
from pymc_bftest.errors import DiagnosticError, InputError
from pymc_bftest.model.bambi import names_to_store
from pymc_bftest.model.compat import was_interrupted
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws, read_draws
from pymc_bftest.model.reparameterise import moved_draws

#: For a second try, after a run has failed its checks.
CAREFUL_RUN = {"draws": 2500, "tune": 2000, "target_accept": 0.95}
#: Arguments of ``pm.sample`` at the only values that leave draws which we can use.
_FIXED = {"return_inferencedata": True, "var_names": None, "trace": None, "model": None}


class Mcmc:
    """Samples the model of ``density`` when draws are needed. ``idata`` is the latest run's."""

    def __init__(
        self,
        density: ModelDensity,
        rng: np.random.Generator,
        progressbar: bool,
        sample_kwargs: Mapping[str, Any],
    ) -> None:
        self._density, self._kwargs = density, sample_kwargs
        self._sample = partial(sample_posterior, density.model, rng, progressbar)
        self._runs: dict[bool, Draws] = {}
        self.idata: xr.DataTree | None = None

    def draws(self, target: ModelDensity, careful: bool) -> Draws:
        """In the columns of ``target``. Each of the two kinds of run is made only once."""
        if careful not in self._runs:
            self.idata = self._sample(**{**(CAREFUL_RUN if careful else {}), **self._kwargs})
            self._runs[careful] = read_draws(self._density, self.idata)
        return moved_draws(self._runs[careful], self._density, target)


def sample_posterior(
    model: pm.Model, rng: np.random.Generator, shown: bool = False, /, **sample_kwargs: Any
) -> xr.DataTree:
    """``shown`` is the default for ``progressbar``. A setting of None leaves our default."""
    given = {key: value for key, value in sample_kwargs.items() if value is not None}
    defaults = {
        "chains": 4,
        "draws": 1000,
        "random_seed": int(rng.integers(2**31)),
        "compute_convergence_checks": False,  # ours follow, and raise
        "progressbar": shown,
        "quiet": not given.get("progressbar", shown),
    }
    settings = defaults | given
    _check(settings)
    # The samplers swallow Ctrl-C and return what they have, or complain that they have nothing.
    try:
        idata = pm.sample(model=model, var_names=names_to_store(model), **settings)
    except ValueError as error:
        if was_interrupted(error):
            raise KeyboardInterrupt from None
        raise
    except RuntimeError as error:  # PyMC's SamplingError, and nutpie's
        raise DiagnosticError(
            f"This model needs draws, and pm.sample failed: {error}\nCheck it with model.debug(), "
            "give initvals in sample_kwargs, or pass draws of your own."
        ) from error
    first = idata["posterior"][model.free_RVs[0].name]
    if first.shape[:2] != (settings["chains"], settings["draws"]) or first.isnull().any():
        raise KeyboardInterrupt
    return idata


def _check(settings: dict[str, Any]) -> None:
    for name, least in {"chains": 1, "draws": 1, "cores": 1, "tune": 0}.items():
        if name in settings:
            whole_number(f"sample_kwargs[{name!r}]", settings[name], least=least)
    for name, needed in _FIXED.items():
        if settings.get(name, needed) is not needed:
            raise InputError(
                f"sample_kwargs cannot set {name}={settings[name]!r}: all the model's variables "
                "are needed, in a DataTree. Leave it out, or pass draws of your own."
            )
