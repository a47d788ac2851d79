"""Distributions whose density no constant can repair, or that nobody has vouched for."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.dists import (
    MIXTURES,
    Dist,
    constant,
    operation,
    random_ancestors,
    random_parents,
)
from pymc_bftest.model.ops import is_a
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.model.state_space import series_of

#: Operations that take a density to a density. Clipping, rounding and the like make atoms.
_SMOOTH = (
    *("Abs", "Add", "ArcCosh", "ArcSinh", "ArcTanh", "Cosh", "Erf", "Erfc", "Erfcx", "Exp", "Exp2"),
    *("Expm1", "Identity", "Log", "Log10", "Log1mexp", "Log1p", "Log2", "Mul", "Neg", "Pow"),
    *("Reciprocal", "Sigmoid", "Sinh", "Softplus", "Sqr", "Sqrt", "Sub", "Tanh", "TrueDiv"),
    *("CheckAndRaise", "CumOp", "DimShuffle", "Dot", "IncSubtensor", "Join", "MakeVector", "Max"),
    *("Min", "SpecifyShape", "Subtensor", "ViewOp"),
)
_UNSUPPORTED = {
    "BARTRV": "is a BART variable. Its prior over trees lives in its sampler, and the model's log "
    "density holds nothing of it, so no marginal likelihood can be computed. Use a spline or a "
    "Gaussian process, or compare predictions with arviz.compare.",
    "MinibatchRandomVariable": "has total_size, which raises its likelihood to a power, so the "
    "model has no marginal likelihood. Give it the full data, without total_size or pm.Minibatch.",
    "SimulatorRV": "is a Simulator, whose log density is a random approximation, so the model has "
    "no marginal likelihood. Write its likelihood as a distribution.",
    "MarginalLaplaceRV": "was marginalised by a Laplace approximation, whose error is unknown. "
    "Pass the model as it was before marginalising.",
}


def check_evaluation(model: pm.Model, dists: dict[Variable, Dist]) -> None:
    """Refuse a model whose log density is random, rescaled or too coarse."""
    for rv, dist in dists.items():
        _check_kind(rv, dist)
    graphs = {potential.name: [potential] for potential in model.potentials}
    for rv, dist in dists.items():
        parameters = rv.owner.inputs if dist.marginalised else dist.numeric_parameters()
        graphs[rv.name] = [*parameters, model.rvs_to_values[rv]]
    for name, inputs in graphs.items():
        _check_fixed(name, inputs, dists)
    for rv, dist in dists.items():
        data = constant(model.rvs_to_values[rv]) if rv in model.observed_RVs else None
        _check_not_broadcast(rv, dist, rv.type.shape if data is None else data.shape)
        if dist.kind == "StateSpace":
            _check_series(rv, data)
    for rv in model.observed_RVs:
        if model.rvs_to_transforms[rv] is not None:
            raise UnsupportedModelError(
                f"'{rv.name}' is observed and has a transform, so PyMC reads its data as "
                "transformed values. Remove transform= from it."
            )


def _check_kind(rv: Variable, dist: Dist) -> None:
    for kind, reason in _UNSUPPORTED.items():
        if any(is_a(part.owner.op, kind) for part in (rv, *(each.rv for each in dist.parts()))):
            raise UnsupportedModelError(f"'{rv.name}' {reason}")
    if rv.type.dtype in ("float16", "float32"):
        raise UnsupportedModelError(
            f"'{rv.name}' is in {rv.type.dtype}, whose rounding can move a log evidence by more "
            'than its error. Build and sample the model with pytensor.config.floatX = "float64".'
        )


def _check_series(rv: Variable, data: Any) -> None:
    if not np.array_equal(data, constant(series_of(rv))):
        raise UnsupportedModelError(
            f"'{rv.name}' takes its likelihood from a Kalman filter of other data than it "
            "observes. Pass the data to build_statespace_graph, not to pm.observe."
        )


def _check_not_broadcast(rv: Variable, dist: Dist, shape: tuple[int | None, ...]) -> None:
    if 1 not in shape or dist.family is None or dist.components or dist.partial:
        return
    scalar = dist.rv.owner.op.ndim_supp == 0 and dist.kind not in ("Categorical", "Interpolated")
    for other in [rv, *(dist.values.values() if scalar else ())]:
        pairs = zip(reversed(shape), reversed(shape_of(other)), strict=False)
        if any(own == 1 and wanted > 1 for own, wanted in pairs):
            raise UnsupportedModelError(
                f"'{rv.name}' has values of shape {shape} and a distribution of shape "
                f"{shape_of(other)}, so PyMC counts each value several times. Make the shapes "
                "agree; a column of shape (n, 1) usually needs .ravel()."
            )


def _check_fixed(name: str, graphs: list[Variable], variables: Collection[Variable]) -> None:
    foreign = random_parents(graphs, variables)
    if any(is_a(rv.owner.op, "MinibatchIndexRV", "MinibatchOp") for rv in foreign):
        raise UnsupportedModelError(
            f"'{name}' depends on a Minibatch, so its log density is random and the model has no "
            "marginal likelihood. Give it the full data."
        )
    if foreign:
        raise UnsupportedModelError(
            f"'{name}' depends on a random value that is not a variable of this model, such as a "
            ".dist() or a variable of another model, so its log density is random. Make that "
            "value a named variable of this model."
        )


def check_listed(name: str, dist: Dist) -> None:
    """Refuse a distribution that is not known to integrate to one."""
    for part in dist.parts():
        if part.family is not None or part.formula is not None:
            continue
        if is_a(part.rv.owner.op, "CustomDistRV", "CustomSymbolicDistRV"):
            cause = f"a hand-written logp ({part.name}), which may lack its normalising constant"
        else:
            cause = f"the distribution {part.name}, which is not among those known to be normalised"
        raise UnsupportedModelError(
            f"'{name}' has {cause}. If its density integrates to one for all parameter values, "
            f"say so with normalized=[{name!r}]."
        )


def check_not_censored_data(rv: Variable, model: pm.Model, potentials: list[Variable]) -> None:
    """Refuse a truncated variable that informs the likelihood's parameters and that nothing uses.

    That is how censored values are imputed, and the probability of the interval is then data.
    """
    informed = random_ancestors([*model.observed_RVs, *potentials], ())
    used = any(rv in random_parents(other.owner.inputs) for other in model.free_RVs)
    if not used and rv not in informed and random_ancestors([rv], ()) & informed:
        raise UnsupportedModelError(
            f"'{rv.name}' is cut short by its transform, shares parameters with the likelihood and "
            "is used by nothing, so its bounds may be data or may be prior. If it stands for "
            "censored values, observe them with pm.Censored. Otherwise use pm.Truncated."
        )


def check_no_atoms(name: str, dist: Dist) -> None:
    """Refuse a continuous prior that puts probability on single values."""
    for part in () if dist.discrete else dist.parts():
        mixes_types = part.kind in MIXTURES and any(inner.discrete for inner in part.components)
        if mixes_types or (part.family and part.family.has_atoms):
            raise UnsupportedModelError(
                f"'{name}' has a prior ({part.name}) that puts probability on single values, which "
                "a sampler of its density never visits. Use pm.Truncated for a bound, "
                "bft.SpikeAndSlab for a point mass, or clip a variable in a pm.Deterministic."
            )


def check_smooth(name: str, dist: Dist) -> None:
    """Refuse a continuous prior whose formula may collapse its density."""
    for part in () if dist.discrete else dist.parts():
        for op in map(operation, part.formula_steps()):
            if not is_a(op, *_SMOOTH):
                raise UnsupportedModelError(
                    f"'{name}' has a prior whose dist= applies {op} to a random value, which can "
                    "put probability on single values that a sampler never visits. Apply it in a "
                    f"pm.Deterministic, or pass normalized=[{name!r}] if the result has a density."
                )
