"""MCMC runs that the library starts for itself."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_bftest.errors import DiagnosticError

#: For a second try, after a run has failed its checks.
CAREFUL_RUN = {"draws": 2500, "tune": 2000, "target_accept": 0.95}


def sample_posterior(
    model: pm.Model, rng: np.random.Generator, *, progressbar: bool, **sample_kwargs: Any
) -> xr.DataTree:
    defaults = {
        "chains": 4,
        "draws": 1000,
        "random_seed": int(rng.integers(2**31)),
        "compute_convergence_checks": False,  # ours follow, and raise
        "progressbar": progressbar,
        "quiet": not progressbar,
    }
    settings = defaults | sample_kwargs
    # The samplers swallow Ctrl-C and return what they have, or complain that they have nothing.
    try:
        idata = pm.sample(model=model, **settings)
    except ValueError as error:
        if "Not enough samples" in str(error):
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
