"""Identifies a model's observed data, so that only models of the same data are compared."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_bftest.arguments import FloatArray
from pymc_bftest.graph.audit.families import is_a
from pymc_bftest.graph.audit.laws import MIXTURES, Law, constant
from pymc_bftest.graph.batched import constant_values
from pymc_bftest.results import Observations

_ROUNDING = ("Ceil", "Floor", "RoundHalfAwayFromZero", "RoundHalfToEven")


def read_observations(
    model: pm.Model, laws: Mapping[Variable, Law], potentials: Sequence[Variable]
) -> Observations:
    """``potentials`` are those of the likelihood. Imputed entries are not observations."""
    arrays = constant_values([model.rvs_to_values[rv] for rv in model.observed_RVs])
    data = {rv: np.asarray(a, float) for rv, a in zip(model.observed_RVs, arrays, strict=True)}
    values = np.concatenate([[], *(array.ravel() for array in data.values())])
    return Observations(
        sizes={rv.name: array.size for rv, array in data.items()},
        digest=digest(np.sort(values)),
        ordered_digest=digest(values),
        potential_digests=_array_digests(model, potentials),
        n_discrete=sum(int(on_atoms(laws[rv], array).sum()) for rv, array in data.items()),
    )


def _array_digests(model: pm.Model, potentials: Sequence[Variable]) -> tuple[str, ...]:
    """Nothing in a Potential tells the outcome from a predictor, so every array is a candidate."""
    roots = (v for v in ancestors(potentials, model.basic_RVs) if v.owner is None)
    arrays = [np.ravel(constant(root)) for root in roots if getattr(root.type, "ndim", 0)]
    numbers = (a.astype(float) for a in arrays if a.dtype.kind in "biuf" and a.size > 1)
    return tuple(sorted({digest(np.sort(array)) for array in numbers}))


def digest(values: FloatArray) -> str:
    # Adding zero turns -0.0 into 0.0.
    return hashlib.sha256((values + 0.0).astype("<f8").tobytes()).hexdigest()


def on_atoms(law: Law, data: FloatArray) -> NDArray[np.bool_]:
    """Which values have a probability rather than a density."""
    if law.discrete or (law.formula is not None and _is_rounded(law)):
        return np.ones(data.shape, bool)
    found = np.zeros(data.shape, bool)
    if law.kind in ("Censored", "DiracDelta"):
        for edge in map(constant, law.bounds()):
            # The observed part of an imputed variable no longer has its bounds' shape.
            if edge is not None:
                found |= np.isin(data, edge) if law.partial else data == edge
    if law.kind in MIXTURES:
        for part in law.components:
            # A single component has an axis of its own, along which its atoms cannot be matched.
            found |= on_atoms(replace(part, partial=law.partial or len(law.components) == 1), data)
    return found


def _is_rounded(law: Law) -> bool:
    given = [parameter.value for parameter in law.parameters]
    nodes = (v.owner for v in ancestors([law.formula], given) if v.owner)
    return any(is_a(getattr(node.op, "scalar_op", None), *_ROUNDING) for node in nodes)
