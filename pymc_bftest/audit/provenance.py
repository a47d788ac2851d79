"""Checks that draws come from this model and these data."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import DrawsError
from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.draws import Draws, keep_their_digits, statistic
from pymc_bftest.model.families import is_registered
from pymc_bftest.model.ops import is_a
from pymc_bftest.model.referee import DensityReplacedError, referee
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.results.numbers import listed

N_COMPARED = 32
#: Samplers agree with us to about 1e-14, but an ill-conditioned covariance loses many digits.
STORED_ATOL, STORED_RTOL = 1e-5, 1e-9
#: Statistics of the step methods that can move a draw after NUTS has stored its log density.
OTHER_STEPS = ("accept", "accepted", "p_jump", "scaling", "nstep_in")

N_TESTED = 4000
N_BATCHES = 20
#: In standard errors from `N_BATCHES` batch means, where it has a chance of about 1e-6.
SIGNIFICANT = 7.0
_AGAIN = "Sample this model again, or pass the model and the data that were sampled."


def check_provenance(
    density: ModelDensity, draws: Draws, rng: np.random.Generator, unresolved: Sequence[str] = ()
) -> None:
    """``unresolved`` names the variables some of whose draws were rounded onto a bound."""
    if not density.dim:
        return
    flat = draws.points.reshape(-1, density.dim)
    rows, blurred = np.arange(len(flat)), density.columns_of(unresolved)
    if unresolved and not len(rows := rows[keep_their_digits(density, flat, blurred)]):
        _check_data(density.model, draws.idata)
        return
    rows = rows[_evenly_spaced(len(rows), N_COMPARED)]
    while True:
        ours = density.log_density(flat[rows])
        gaps = _gaps(ours, statistic(draws.idata, "lp", "logp"), rows)
        tolerance = STORED_ATOL + STORED_RTOL * np.abs(np.nan_to_num(ours, neginf=0))
        if gaps is not None and (np.abs(gaps) <= tolerance).all():
            return
        # The fault may be ours, so the draws are refused only once PyTensor agrees with us.
        with suppress(DensityReplacedError):
            referee(density, flat[rows])
            break
    _check_data(density.model, draws.idata)
    if not np.isfinite(ours).all():
        raise DrawsError(
            f"The model gives some draws zero density, through {_zero_terms(density, flat[rows])}. "
            f"They come from another model or from other data. {_AGAIN}"
        )
    # A constant gap leaves the posterior as it is; versions of PyMC differ by such constants.
    if gaps is not None and np.ptp(gaps) > tolerance.max() and _only_nuts(density, draws.idata):
        raise DrawsError(
            "The log density that the sampler stored differs from this model's at the same draws "
            f"of {listed([b.name for b in density.blocks])}, by up to {np.abs(gaps).max():.3g}. "
            f"A prior, the likelihood or the data are not those that were sampled. {_AGAIN}"
        )
    _check_stationary(density, flat[_evenly_spaced(len(flat), N_TESTED)], blurred, rng)


def _evenly_spaced(size: int, n: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(n, size)).astype(int)


def _gaps(ours: FloatArray, stored: FloatArray | None, rows: np.ndarray) -> FloatArray | None:
    """Our log density less the sampler's; None if it stored none that can be used."""
    if stored is None or stored.ndim != 2 or not np.isfinite(stored := stored.ravel()[rows]).all():
        return None
    # NumPyro's traces hold the potential energy under the same name.
    return min(
        ours - stored, ours + stored, key=lambda gaps: (not np.ptp(gaps) < 1e-3, np.abs(gaps).max())
    )


def _only_nuts(density: ModelDensity, idata: xr.DataTree) -> bool:
    others = any(name in idata["sample_stats"].data_vars for name in OTHER_STEPS)
    # This library's own priors bring their own step method.
    parts = (part for block in density.blocks for part in read_dist(block.rv).parts())
    return not others and not any(p.discrete or is_registered(p.rv.owner.op) for p in parts)


def _zero_terms(density: ModelDensity, points: FloatArray) -> str:
    terms = density.function([term.sum() for term in density.terms.values()])(points)
    return listed(
        [n for n, t in zip(density.terms, terms, strict=True) if not np.isfinite(t).all()]
    )


def _check_data(model: pm.Model, idata: xr.DataTree) -> None:
    used = set(ancestors([*model.basic_RVs, *model.potentials]))
    held = {
        "observed_data": {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs},
        "constant_data": {data.name: data for data in model.data_vars if data in used},
    }
    for group, variables in held.items():
        for name, variable in variables.items():
            if group not in idata.children or name not in idata[group].data_vars:
                continue
            then, dims = idata[group][name], model.named_vars_to_dims.get(name, ())
            then = then.transpose(*dims) if set(dims) == set(then.dims) else then
            now = np.ravel(constant_values([variable])[0])
            if now.size != then.size or not np.allclose(
                now, np.ravel(then), 1e-12, 0, equal_nan=True
            ):
                raise DrawsError(
                    f"'{name}' holds other values now than when the draws were made. {_AGAIN} "
                    "(After pm.set_data, set the data back.)"
                )


def _check_stationary(
    density: ModelDensity, points: FloatArray, blurred: IntArray, rng: np.random.Generator
) -> None:
    """Without a stored density, test identities that hold only under the model's posterior."""
    spread = points.std(axis=0)
    transforms = density.model.rvs_to_transforms
    on_line = [
        not (b.discrete or is_a(transforms[b.rv], "CircularTransform")) for b in density.blocks
    ]
    columns = np.flatnonzero(np.repeat(on_line, [b.size for b in density.blocks]) & (spread > 0))
    columns = np.setdiff1d(columns, blurred)
    if len(points) < 10 * N_BATCHES or not columns.size:
        return
    standard = (points - points.mean(axis=0))[:, columns] / spread[columns]
    steps = np.ones(columns.size)
    if density.differentiable:
        # Stein's identities fail at a jump in the density, so they only pick the columns to test.
        slopes = np.nan_to_num(density.gradient(points)[:, columns]) * spread[columns]
        scores = np.maximum(_z_scores(slopes), _z_scores(slopes * standard + 1))
        steps = 1 / np.clip(
            np.median(np.abs(slopes - np.median(slopes, axis=0)), axis=0), 0.5, None
        )
        tested = [i for i in np.argsort(-scores)[:3] if scores[i] > SIGNIFICANT]
    else:
        tested = list(_evenly_spaced(columns.size, 3))
    for i in tested:
        moves = steps[i] * rng.normal(size=len(points))
        if _drift(density, points, columns[i], moves * spread[columns[i]]) > SIGNIFICANT:
            raise DrawsError(
                f"The draws of '{density.names_of([columns[i]])[0]}' are not from this model's "
                "posterior. They come from another model, other data, an approximation such as "
                f"ADVI, or chains that have not converged. {_AGAIN}"
            )


def _drift(density: ModelDensity, points: FloatArray, column: int, moves: FloatArray) -> float:
    """How clearly one Metropolis step would move the column's mean or its variance."""
    here, start = density.log_density(points), points[:, column] - points[:, column].mean()
    changes = np.zeros((len(points), 2))
    for move in (moves, -moves):
        moved = points.copy()
        moved[:, column] += move
        with np.errstate(invalid="ignore"):
            chance = np.nan_to_num(np.exp(np.minimum(density.log_density(moved) - here, 0)))
        changes += chance[:, None] * np.column_stack([move, move * (2 * start + move)])
    return float(_z_scores(changes).max())


def _z_scores(values: FloatArray) -> FloatArray:
    """Each column's mean, in standard errors that allow for dependence between draws."""
    means = np.array([batch.mean(axis=0) for batch in np.array_split(values, N_BATCHES)])
    error = means.std(axis=0, ddof=1) / np.sqrt(N_BATCHES)
    # A mean this small beside the values themselves is too slight to bias the evidence.
    floor = 0.1 / SIGNIFICANT * values.std(axis=0) + TINY
    return np.abs(means.mean(axis=0)) / np.maximum(error, floor)
