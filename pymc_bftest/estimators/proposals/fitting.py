"""Chooses a proposal's layers by their overlap with points that the fit did not see."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.proposals.conditional import follow
from pymc_bftest.estimators.proposals.layers import (
    Fitted,
    Layer,
    Proposal,
    Sample,
    pull,
    standard_normal,
)
from pymc_bftest.estimators.proposals.linear import correlate, rescale
from pymc_bftest.estimators.proposals.marginal import reshape
from pymc_bftest.estimators.proposals.tails import tame

type Step = Callable[[Sample], Fitted]
type Recipe = tuple[Step, ...]

#: A full covariance is tried up to this dimension, given three points for each.
LARGEST_DENSE = 600
LOW_RANKS = (4, 24)
#: With log weights of this variance, the heavy tails add more than another layer could remove.
NEAR_PERFECT = 0.01


def fit(recipe: Recipe, sample: Sample, caution: float = 1.0) -> Proposal:
    layers: list[Layer] = []
    for step in recipe:
        new, sample = _attempt(step, sample)
        layers += new
    return Proposal(len(sample.points), layers, caution)


def choose(
    sample: Sample,
    held_out: FloatArray,
    log_density: FloatArray,
    *,
    good_enough: float,
    trust_tails: bool = True,
    scarce: bool = False,
) -> tuple[Recipe, Proposal]:
    """Add layers while they help. ``log_density`` is the target's, at ``held_out``.

    A normal is kept if the variance of its log weights is under ``good_enough``. Without
    ``trust_tails``, the gradients shape the tails, even if the held-out points speak against it.
    If points will be ``scarce``, a nearly perfect fit spends fewer of them on its tails.
    """
    dim, n = sample.points.shape
    ranks = [rank for rank in LOW_RANKS if 3 * rank < min(dim, n)]
    ranks += [dim] if dim <= min(LARGEST_DENSE, n / 3) else []
    correlations = [partial(correlate, rank=rank) for rank in ranks]

    # Heavy tails may be a coordinate's own, or a funnel's, which is better followed as it is.
    empty = _Draft((), (), sample, held_out, log_density)
    starts = [empty, tamed] if (tamed := empty.then(tame)).layers else [empty]
    drafts = (_grow(start.then(rescale), correlations, good_enough) for start in starts)
    best = min(drafts, key=_Draft.misfit)
    if not trust_tails and reshape not in best.recipe:
        best = best.then(reshape)
    caution = 0.4 if scarce and best.variance <= NEAR_PERFECT else 1.0
    return best.recipe, Proposal(dim, best.layers, caution)


def _attempt(step: Step, sample: Sample) -> Fitted:
    """A fit that breaks down numerically adds no layer."""
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        layers, inner = step(sample)
        if np.isfinite(inner.points).all() and (
            inner.gradients is None or np.isfinite(inner.gradients).all()
        ):
            return layers, inner
    return [], sample


def _grow(start: "_Draft", correlations: Sequence[Step], good_enough: float) -> "_Draft":
    straight = start.improved(*correlations[:2])
    if straight.variance <= good_enough:
        return straight
    curved = start.improved(follow)
    if curved is not start:
        curved = curved.improved(*correlations)
    if curved.variance > NEAR_PERFECT:
        straight = straight.or_else(start.improved(*correlations[2:]))
    return straight.or_else(curved).improved(follow).improved(reshape).improved(*correlations)


@dataclass(frozen=True)
class _Draft:
    """Layers so far, with the sample and the held-out points as they look from inside them."""

    recipe: Recipe
    layers: tuple[Layer, ...]
    sample: Sample
    held_out: FloatArray
    log_density: FloatArray

    def then(self, step: Step) -> "_Draft":
        layers, sample = _attempt(step, self.sample)
        if not layers:
            return self
        held_out, log_jacobian = pull(layers, self.held_out)
        recipe = (*self.recipe, step)
        return _Draft(
            recipe, (*self.layers, *layers), sample, held_out, self.log_density + log_jacobian
        )

    def improved(self, *steps: Step) -> "_Draft":
        """With the best one of ``steps``, which go from cheap to dear, if any helps."""
        best = self
        for step in steps:
            if not best.variance <= NEAR_PERFECT:
                best = best.or_else(self.then(step))
        return best

    def or_else(self, other: "_Draft") -> "_Draft":
        return min(self, other, key=_Draft.misfit)

    @property
    def variance(self) -> float:
        return float(np.var(self._log_weights()))

    def misfit(self) -> float:
        """To second order, log(1 + the weights' relative variance), plus a constant."""
        log_weights = self._log_weights()
        value = log_weights.mean() + min(log_weights.var() / 2, log_weights.std())
        return float(value) if np.isfinite(value) else np.inf

    def _log_weights(self) -> FloatArray:
        return self.log_density - standard_normal(self.held_out)
