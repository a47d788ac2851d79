"""Bambi's models and fits. Bambi itself is never imported."""

import copy
from collections.abc import Iterator
from typing import Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_bftest.model.compat import bambi_draws_as_sampled
from pymc_bftest.model.editing import with_transforms

NOTE = (
    "Bambi scales its default priors by the data and the formula, so a parameter that two models "
    "share can have a different prior in each. The Intercept's prior is at centred predictors."
)
#: Ends the name of the Deterministic that holds an intercept as Bambi reports it.
_REPORTED = " at uncentred predictors"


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
    for name, intercept in _uncentred_intercepts(model):
        pm.Deterministic(name + _REPORTED, intercept, view, view.named_vars_to_dims.get(name))
    return view


def reported_intercepts(model: pm.Model) -> dict[str, str]:
    """For each centred intercept, the Deterministic that a fit holds under its name.

    They are in the graph so that copies of the model, such as a null model, have them too.
    """
    names = (variable.name for variable in model.deterministics)
    return {name.removesuffix(_REPORTED): name for name in names if name.endswith(_REPORTED)}


def names_to_store(model: pm.Model) -> list[str] | None:
    """As in Bambi's own fits, all but the Deterministics over its rows. None means all."""
    dims = model.named_vars_to_dims
    by_row = [v for v in model.deterministics if "__obs__" in dims.get(v.name, ())]
    return [v.name for v in model.unobserved_RVs if v not in by_row] if by_row else None


def _uncentred_intercepts(source: Any) -> Iterator[tuple[str, Variable]]:
    model = source.backend.model
    for built in source.backend.distributional_components.values():
        if (design := built.design_matrix_without_intercept) is None:
            continue
        terms = [built.component.intercept_term, *built.component.common_terms.values()]
        intercept, *slopes = (model[term.alias or term.name] for term in terms)
        # A response with several categories gives every term a last axis for them.
        rows = [pt.atleast_Nd(slope, n=intercept.ndim + 1) for slope in slopes]
        yield intercept.name, intercept - pt.dot(design.mean(axis=0), pt.concatenate(rows))


def source_of(model: pm.Model) -> Any:
    return getattr(model, "_bambi_source", None)


def as_sampled(source: Any, idata: xr.DataTree) -> xr.DataTree:
    """Undo Bambi's tidying: centre the intercepts again, and restore the dropped offsets."""
    repaired = bambi_draws_as_sampled(source, idata).copy()
    # Without the mark, a second pass leaves these draws alone.
    attrs = repaired["posterior"].attrs
    repaired["posterior"].attrs = {k: v for k, v in attrs.items() if k != "modeling_interface"}
    return repaired
