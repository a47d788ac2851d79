"""Checks the batched density against PyTensor's own evaluation, and for digits lost to rounding."""

import math
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.batched.pointwise import in_python
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.results.checks import Check
from pymc_bftest.results.numbers import listed

#: Rounding that costs less than the first of these, in nats, is ignored. From the second on, the
#: density is restated if it can be. More than the third is refused.
NEGLIGIBLE_ROUNDING, NOTABLE_ROUNDING, LARGEST_ROUNDING = 1e-7, 1e-4, 0.05
#: The points stand for the posterior only roughly.
SAFETY_FACTOR = 3.0
#: A point that seems this many nats above the bulk owes it to an overflow, far from any mass.
CREDIBLE_HEIGHT = 100.0
#: PyTensor computes with some constants in single precision, so terms agree only this well.
TERM_ATOL, TERM_RTOL = 1e-4, 1e-6
#: Up to this work for a point, PyTensor gets several points of each kind, not one.
SMALL_MODEL = 2e4


class DensityReplacedError(Exception):
    """The density was not PyMC's and has changed in place, so the work done with it is void."""


@dataclass(frozen=True)
class Verdict:
    """What remains in doubt once a density has been found to be PyMC's."""

    #: How far rounding that PyMC's density has too may move a log integral.
    rounding: float
    #: The variables in which that rounding arises.
    terms: list[str]

    @property
    def checks(self) -> list[Check]:
        advice = (
            f"Where the posterior lies, a probability or density in {listed(self.terms)} rounds to "
            "0 or 1, in PyMC as well. Write it on the log scale: logit_p=, pm.logcdf or "
            "pm.math.logsumexp. Or look for a row of data that is far from the rest."
        )
        check = Check.at_most("error from rounding", self.rounding, LARGEST_ROUNDING, advice)
        return [] if check.passed else [check]


def referee(
    density: ModelDensity, points: FloatArray, weights: FloatArray | float = 0.0
) -> Verdict:
    """Raises `DensityReplacedError` if ``density`` is not PyMC's at the points.

    The points should be typical of the posterior, with any near them where the density was zero.
    The cost of rounding is averaged over them with ``weights``.
    """
    usable = np.isfinite(points).all(axis=1)
    points, weights = points[usable], np.broadcast_to(weights, usable.shape)[usable]
    if not len(points) or not density.terms:
        return Verdict(0.0, [])
    with np.errstate(all="ignore"):
        ours, losses, heights = _with_rounding_losses(density, points)
        # A generous guess at the share of the mass that lies as low as each point.
        shares = np.exp(np.minimum(heights + 2 * math.sqrt(density.dim), 0))
        errors = shares[:, None] * np.minimum(losses, 1)
        count = 3 if density.cost < SMALL_MODEL else 1
        worst = np.argsort(-errors.sum(axis=1))[: 2 * count]
        worst = worst[errors[worst].sum(axis=1) > NEGLIGIBLE_ROUNDING]
        typical = np.flatnonzero(shares == shares.max())
        typical = typical[:: math.ceil(len(typical) / count)]
        zero = np.flatnonzero(~np.isfinite(ours.sum(axis=1)))[:count]
        rows = np.unique(np.concatenate([worst, typical, zero]))
        # Once PyTensor's rewrites are in, it loses the same digits, but not in the same way.
        is_rewritten = np.array([name in density.rewritten for name in density.terms])
        slack = np.where(is_rewritten, 10 * losses[rows], 0.0)
        if len(worst) or len(zero) or not density.confirmed.issuperset(density.terms.values()):
            _compare(density, points[rows], ours[rows], slack, stable=not len(worst))
    costs = SAFETY_FACTOR * (weights * (heights < CREDIBLE_HEIGHT)) @ errors
    rounding = float(costs.sum())
    names = [name for name, cost in zip(density.terms, costs, strict=True) if cost > rounding / 9]
    if rounding > NOTABLE_ROUNDING and density.restate(names):
        raise DensityReplacedError
    return Verdict(rounding * (rounding > NEGLIGIBLE_ROUNDING), names)


def _compare(
    density: ModelDensity, points: FloatArray, ours: FloatArray, slack: FloatArray, *, stable: bool
) -> None:
    # Without the rewrites PyTensor is ready sooner, and its agreement suffices for a stable form.
    for rewrite in (False, True) if stable else (True,):
        if not (wrong := _differing_terms(density, points, ours, slack, rewrite=rewrite)):
            density.confirmed.update(density.terms.values())
            return
    if density.fall_back(wrong):
        raise DensityReplacedError


def _with_rounding_losses(
    density: ModelDensity, points: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each term at each point, how far rounding may have moved it, and each point's height.

    The height is the largest log density that rounding allows there, less that of a typical point.
    """
    sums = [term.sum() for term in density.terms.values()]
    function = BatchedFunction([block.value for block in density.blocks], sums)
    ours = _table(function(*density.split(points)), len(points))
    highest, losses = np.fmax(ours, -np.inf), np.zeros(ours.shape)
    for outputs in function.with_rounding_errors(*density.split(points)):
        # A nudge can also push a probability out of its range, which shows nothing.
        usable = np.isfinite(other := _table(outputs, len(points)))
        losses = np.where(
            usable, np.fmax(losses, np.nan_to_num(abs(other - ours), nan=np.inf)), losses
        )
        highest = np.where(usable, np.fmax(highest, other), highest)
    heights = np.nan_to_num(highest.sum(axis=1), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    counted = np.isfinite(ours.sum(axis=1))
    integrated = ours[counted].sum(axis=1) if counted.any() else heights[np.isfinite(heights)]
    bulk = np.quantile(integrated, 0.9, method="higher") if len(integrated) else np.inf
    return ours, losses, heights - bulk


def _table(outputs: list[FloatArray], n_points: int) -> FloatArray:
    return np.column_stack([np.broadcast_to(output, n_points) for output in outputs]).astype(float)


def _differing_terms(
    density: ModelDensity,
    points: FloatArray,
    ours: FloatArray,
    slack: FloatArray,
    *,
    rewrite: bool,
) -> list[str]:
    inputs = [block.value for block in density.blocks]
    function = in_python(inputs, list(density.terms.values()), rewrite=rewrite)
    theirs, sizes = np.full(ours.shape, np.nan), np.zeros(ours.shape)
    for row in range(len(points)):
        parts = zip(density.split(points[[row]]), inputs, strict=True)
        try:
            terms = function(*(np.array(part[0], v.type.dtype) for part, v in parts))
        except Exception:  # then PyMC has no density there
            continue
        theirs[row] = [np.sum(term, dtype=float) for term in terms]
        sizes[row] = [np.abs(term).sum() for term in terms]
    ours, theirs = (np.where(np.isfinite(table), table, -np.inf) for table in (ours, theirs))
    # Far below the mass, a density of exp(-1e300) and one of zero are the same.
    totals = np.maximum(ours.sum(axis=1), theirs.sum(axis=1))
    matters = totals > totals.max(initial=-np.inf) - 50 - density.dim
    tolerance = TERM_ATOL + TERM_RTOL * np.nan_to_num(sizes, posinf=0) + slack
    differs = (np.abs(ours - theirs) > tolerance)[matters].any(axis=0)
    return [name for name, bad in zip(density.terms, differs, strict=True) if bad]
