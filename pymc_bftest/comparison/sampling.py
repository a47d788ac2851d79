"""MCMC runs that the library starts for itself."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

#: For a second try, after a run has failed its checks.
CAREFUL_RUN = {"draws": 2500, "tune": 2000, "target_accept": 0.95}


def sample_posterior(
    model: pm.Model, rng: np.random.Generator, *, progressbar: bool, **sample_kwargs: Any
) -> xr.DataTree:
    defaults = {
        "chains": 4,
        "random_seed": int(rng.integers(2**31)),
        "compute_convergence_checks": False,  # ours follow, and raise
        "progressbar": progressbar,
        "quiet": not progressbar,
    }
    return pm.sample(model=model, **(defaults | sample_kwargs))
