"""Bambi's models and fits. Bambi itself is never imported."""

import copy
from typing import Any

import pymc as pm
import xarray as xr

from pymc_bftest.graph.views import with_transforms

NOTE = (
    "Bambi scales its default priors by the data and the formula, so a parameter that two models "
    "share can have a different prior in each. The Intercept is at centred predictors."
)


def is_bambi_model(model: object) -> bool:
    return any(kind.__module__ == "bambi.models" for kind in type(model).__mro__)


def is_bambi_fit(posterior: xr.Dataset) -> bool:
    return posterior.attrs.get("modeling_interface") == "bambi"


def pymc_model_of(model: Any) -> pm.Model:
    """The PyMC model inside, which remembers where it came from."""
    if not model.built:
        model = copy.copy(model)
        with pm.Model(model=None):  # whatever context the caller is in must not gain its variables
            model.build()
    view = with_transforms(model.backend.model, {})
    view._bambi_source = model
    return view


def source_of(model: pm.Model) -> Any:
    return getattr(model, "_bambi_source", None)


def as_sampled(source: Any, idata: xr.DataTree) -> xr.DataTree:
    """Undo Bambi's tidying: centre the intercepts again, and restore the dropped offsets."""
    repaired = source._re_center_intercept(idata).copy()
    # Without the mark, a second pass leaves these draws alone.
    attrs = repaired["posterior"].attrs
    repaired["posterior"].attrs = {k: v for k, v in attrs.items() if k != "modeling_interface"}
    return repaired
