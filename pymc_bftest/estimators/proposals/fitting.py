"""Chooses a proposal's layers by their overlap with points that the fit did not see."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.proposals.conditional import fit_conditional_affine
from pymc_bftest.estimators.proposals.layers import (
    Fitted,
    Layer,
    Proposal,
    Sample,
    pull,
    standard_normal,
)
from pymc_bftest.estimators.proposals.linear import correlate, rescale
from pymc_bftest.estimators.proposals.marginal import fit_marginal_transform, fit_tail_transform

type Step = Callable[[Sample], Fitted]
type Recipe = tuple[Step, ...]

#: A full covariance is tried up to this dimension, given three points for each.
LARGEST_DENSE = 600
LOW_RANKS = (4, 24)
#: With log weights of this variance, the heavy tails add more than another layer could remove.
NEAR_PERFECT = 0.01


def fit(recipe: Sequence[Step], sample: Sample, tail_weight: float = 1.0) -> Proposal:
    """Fit the layers of a recipe, such as one that `choose` has found, to a sample."""
    layers: list[Layer] = []
    for step in recipe:
        new, sample = _attempt(step, sample)
        layers += new
    return Proposal(len(sample.points), layers, tail_weight)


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
    If points will be ``scarce``, a nearly perfect fit gets a smaller tail weight.
    """
    dim, n = sample.points.shape
    ranks = [rank for rank in LOW_RANKS if 3 * rank < min(dim, n)]
    ranks += [dim] if dim <= min(LARGEST_DENSE, n / 3) else []
    correlations = [partial(correlate, rank=rank) for rank in ranks]

    # Heavy tails may be a coordinate's own, or a funnel's, which a conditional layer fits better.
    empty = _Candidate((), (), sample, held_out, log_density)
    starts = [empty, stretched] if (stretched := empty.then(fit_tail_transform)).layers else [empty]
    grown = (_grow(start.then(rescale), correlations, good_enough) for start in starts)
    best = min(grown, key=_Candidate.misfit)
    if not trust_tails and fit_marginal_transform not in best.recipe:
        best = best.then(fit_marginal_transform)
    tail_weight = 0.4 if scarce and best.variance <= NEAR_PERFECT else 1.0
    return best.recipe, Proposal(dim, best.layers, tail_weight)


def _attempt(step: Step, sample: Sample) -> Fitted:
    """A fit that breaks down numerically adds no layer."""
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        layers, inner = step(sample)
        if all(np.isfinite(a).all() for a in (inner.points, inner.gradients) if a is not None):
            return layers, inner
    return [], sample


def _grow(start: "_Candidate", correlations: Sequence[Step], good_enough: float) -> "_Candidate":
    """Try low-rank correlations first, and the expensive layers only while the fit is poor."""
    linear = start.improved(*correlations[:2])
    if linear.variance <= good_enough:
        return linear
    conditional = start.improved(fit_conditional_affine)
    if conditional is not start:
        conditional = conditional.improved(*correlations)
    if conditional.variance > NEAR_PERFECT:
        linear = linear.best_of(start.improved(*correlations[2:]))
    best = linear.best_of(conditional).improved(fit_conditional_affine)
    return best.improved(fit_marginal_transform).improved(*correlations)


@dataclass(frozen=True)
class _Candidate:
    """Layers so far, with the sample and the held-out points mapped back through them."""

    recipe: Recipe
    layers: tuple[Layer, ...]
    sample: Sample
    held_out: FloatArray
    log_density: FloatArray

    def then(self, step: Step) -> "_Candidate":
        layers, sample = _attempt(step, self.sample)
        if not layers:
            return self
        held_out, log_jacobian = pull(layers, self.held_out)
        recipe, log_density = (*self.recipe, step), self.log_density + log_jacobian
        return _Candidate(recipe, (*self.layers, *layers), sample, held_out, log_density)

    def improved(self, *steps: Step) -> "_Candidate":
        """With the best one of ``steps``, which go from cheap to expensive, if any helps."""
        best = self
        for step in steps:
            if not best.variance <= NEAR_PERFECT:
                best = best.best_of(self.then(step))
        return best

    def best_of(self, other: "_Candidate") -> "_Candidate":
        return min(self, other, key=_Candidate.misfit)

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
