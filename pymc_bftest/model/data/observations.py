"""Identifies a model's observed data, so that only models of the same data are compared."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.basic import Constant, Variable

from pymc_bftest.arguments import FloatArray
from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.data.potentials import PotentialData
from pymc_bftest.model.dists import MIXTURES, Dist, constant
from pymc_bftest.model.ops import made_by
from pymc_bftest.model.state_space import missing_marks
from pymc_bftest.results import Observations

_ROUNDING = ("Ceil", "Floor", "RoundHalfAwayFromZero", "RoundHalfToEven")
#: A match that unrelated data would show less often than this is taken as no coincidence.
LOG_COINCIDENCE = np.log(1e-4)
#: The median change in log spacing is about 1.1 in a random sample, and near 0 in rank scores.
LEAST_ROUGHNESS = 0.3
#: Fewer different whole numbers than this may well recur in other data.
LEAST_WHOLE_NUMBERS = 8


@dataclass(frozen=True, eq=False)
class Outcome:
    """Observed values, with their variable or else the density in a Potential that takes them."""

    name: str
    values: FloatArray
    source: Variable
    atoms: NDArray[np.bool_] | None
    dist: Dist | None = None


def read_observations(
    model: pm.Model, dists: Mapping[Variable, Dist], potentials: Sequence[Variable]
) -> Observations:
    """``potentials`` are those of the likelihood. Imputed entries are not observations."""
    observed = observed_outcomes(model, dists)
    held = {potential.name: PotentialData(potential, model.basic_RVs) for potential in potentials}
    stated = stated_outcomes(held)
    by_hand = [data for data in held.values() if not data.stated]
    arrays = [_flat(array) for data in held.values() for array in data.arrays()]
    return replace(
        _summary(observed),
        potential_digests=tuple(sorted({digest(np.sort(array)) for array in arrays})),
        with_potentials=_summary([*observed, *stated]) if stated else None,
        unread_arrays=_identities([array for data in by_hand for array in data.arrays()]),
        unread_outcomes=_identities([array for data in by_hand for array in data.candidates()]),
    )


def observed_outcomes(model: pm.Model, dists: Mapping[Variable, Dist]) -> list[Outcome]:
    arrays = constant_values([model.rvs_to_values[rv] for rv in model.observed_RVs])
    outcomes = []
    for rv, array in zip(model.observed_RVs, arrays, strict=True):
        data, dist = np.asarray(array, float), dists[rv]
        if (marks := missing_marks(rv)) and (missing := np.isin(data, marks)).any():
            data = data[~missing]
        outcomes.append(Outcome(rv.name, data, rv, on_atoms(dist, data), dist))
    return outcomes


def stated_outcomes(potentials: Mapping[str, PotentialData]) -> list[Outcome]:
    """A Potential may take several densities of the same values, as a mixture does."""
    outcomes: dict[tuple[str, str], Outcome] = {}
    for name, data in potentials.items():
        for stated in data.stated:
            given = constant(stated.value)
            # pm.logp gives a plain array the type of the distribution.
            counts = isinstance(stated.value, Constant) and given.dtype.kind in "iu"
            atoms = np.ones(given.shape, bool) if counts else None
            outcome = Outcome(name, np.asarray(given, float), stated.density, atoms)
            outcomes.setdefault((name, digest(outcome.values)), outcome)
    return list(outcomes.values())


def _summary(outcomes: Sequence[Outcome]) -> Observations:
    values = np.concatenate([[], *(outcome.values.ravel() for outcome in outcomes)])
    ordered = np.sort(values)
    names = dict.fromkeys(outcome.name for outcome in outcomes)
    return Observations(
        sizes={name: sum(o.values.size for o in outcomes if o.name == name) for name in names},
        digest=digest(ordered),
        ordered_digest=digest(values),
        n_discrete=sum(int(o.atoms.sum()) for o in outcomes if o.atoms is not None),
        n_undecided=sum(o.values.size for o in outcomes if o.atoms is None),
        variable_digests=tuple(sorted(digest(outcome.values) for outcome in outcomes)),
        distinctive=is_distinctive(ordered),
        meanings=_meanings(outcomes),
    )


def digest(values: FloatArray) -> str:
    # Adding zero turns -0.0 into 0.0.
    return hashlib.sha256((values + 0.0).astype("<f8").tobytes()).hexdigest()


def pair_hashes(first: NDArray, second: NDArray) -> NDArray[np.uint64]:
    """Their sum identifies a set of pairs, whatever its order."""
    return pd.util.hash_array(pd.util.hash_array(first) * np.uint64(3) + pd.util.hash_array(second))


def _flat(array: NDArray) -> FloatArray:
    return np.ravel(array).astype(float)


def _identities(arrays: Sequence[NDArray]) -> tuple[str, ...]:
    """Each array's hash: in any order if its values are distinctive, and else in its own."""
    pairs = ((np.sort(_flat(array)), _flat(array)) for array in arrays)
    return tuple(
        sorted({digest(by_size if is_distinctive(by_size) else x) for by_size, x in pairs})
    )


def is_distinctive(ordered: FloatArray) -> bool:
    """Whether another variable could not well hold these same values, which come sorted.

    A design can fix a few counts, and ranks and their scores are the same for any variable.
    """
    ordered = ordered[np.isfinite(ordered)]
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    levels, counts = ordered[starts], np.diff(starts, append=len(ordered))
    if len(levels) < 3:
        return False
    uneven = np.ptp(counts) > 1 and not np.array_equal(counts, counts[::-1])
    # Two independent counts of mean c are equal with probability about (4πc)^-1/2.
    if uneven and -np.log(4 * np.pi * np.sort(counts)[:-1]).sum() / 2 < LOG_COINCIDENCE:
        return True
    gaps = np.diff(levels)
    if np.allclose(gaps, gaps[::-1], atol=0) or (
        len(levels) < LEAST_WHOLE_NUMBERS and not (levels % 1).any()
    ):
        return False
    return bool(np.median(np.abs(np.diff(np.log(gaps)))) > LEAST_ROUGHNESS)


def _meanings(outcomes: Sequence[Outcome]) -> dict[str, tuple[int, str]]:
    """For each kind of tag: how many values have one, and a hash of the (value, tag) pairs."""
    hashes: dict[str, list[NDArray[np.uint64]]] = {}
    if all(outcome.dist and outcome.dist.listed for outcome in outcomes):
        hashes["totals"] = []  # known to have none, which differs from not knowing
    for outcome in outcomes:
        for kind, tags in _tags(outcome):
            tags = np.broadcast_to(np.asarray(tags, float), outcome.values.shape)
            tagged = ~np.isnan(tags)
            pairs = pair_hashes(outcome.values[tagged] + 0.0, tags[tagged] + 0.0)
            hashes.setdefault(kind, []).append(pairs)
    joined = {kind: np.concatenate([np.empty(0, np.uint64), *h]) for kind, h in hashes.items()}
    return {kind: (len(pairs), f"{pairs.sum():x}") for kind, pairs in joined.items()}


def _tags(outcome: Outcome) -> Iterator[tuple[str, NDArray | float]]:
    """What fixes the meaning of each value, or NaN for a value to which it does not apply."""
    dist, data, atoms = outcome.dist, outcome.values, outcome.atoms
    if dist is None or atoms is None:
        return
    if atoms.any():
        yield "atoms", np.where(atoms, 0, np.nan)
    if dist.partial:
        return
    if dist.kind == "Censored":
        lower, upper = (data == constant(bound) for bound in dist.bounds())
        yield "censoring", np.where(lower | upper, upper, np.nan)
    # The components of a mixture are counted out of the same trials, so the first will do.
    for part in _on_same_scale(dist):
        n = constant(part.values["n"]) if "n" in part.values else None
        if n is not None and dist.kind in MIXTURES and len(dist.components) == 1 and n.ndim:
            n = n[..., 0]
        if part.kind in ("Multinomial", "DirichletMultinomial") and n is not None:
            yield "totals", data.sum(axis=-1, keepdims=True)
        elif part.family and part.family.surface:
            yield "totals", 1.0
        elif part.kind in ("Binomial", "BetaBinomial", "HyperGeometric") and n is not None:
            yield "trials", n.reshape(data.shape) if n.size == data.size else n
        elif part.kind == "Bernoulli":
            yield "trials", 1.0
        else:
            continue
        return


def _on_same_scale(dist: Dist) -> Iterator[Dist]:
    yield dist
    if dist.kind in (*MIXTURES, "Censored", "Truncated"):
        for part in dist.components:
            yield from _on_same_scale(part)


def on_atoms(dist: Dist, data: FloatArray) -> NDArray[np.bool_]:
    """Which values have a probability rather than a density."""
    if dist.discrete or any(made_by(step) in _ROUNDING for step in dist.formula_steps()):
        return np.ones(data.shape, bool)
    found = np.zeros(data.shape, bool)
    if dist.kind in ("Censored", "DiracDelta"):
        for edge in map(constant, dist.bounds()):
            # The observed part of an imputed variable no longer has its bounds' shape.
            if edge is not None:
                found |= np.isin(data, edge) if dist.partial else data == edge
    if dist.kind in MIXTURES:
        for part in dist.components:
            # A single component has an axis of its own, along which its atoms cannot be matched.
            found |= on_atoms(
                replace(part, partial=dist.partial or len(dist.components) == 1), data
            )
    return found
