"""Bridge sampling (Meng and Wong, 1996).

With w = target / proposal and any cap c, the integral is

    mean over proposals of min(w, c)  /  mean over posterior draws of min(1, c / w).

The numerator is importance sampling with bounded weights; the denominator measures the share of
the posterior that the cap leaves in. The cap is where a proposal and an effective draw are equally
informative, as in the optimal bridge. Unlike that bridge, this one is linear in the bulk of the
weights, so Sobol points and antithetic pairs (as in Warp-III) reduce its variance in full.
"""

import math
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DrawsError
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.estimate import Estimate, Source
from pymc_bftest.estimators.importance import sobol
from pymc_bftest.estimators.importance.adaptation import SCARCE_POINTS, with_gradients
from pymc_bftest.estimators.importance.sobol import SobolWeights
from pymc_bftest.estimators.proposals import Proposal
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.chains import SETTLED_R_HAT, Chains, autocorrelation_ess
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.results.checks import Check

#: A fit gains little from more draws than the first, or more numbers in all than the second.
MOST_FITTED_DRAWS, MOST_FITTED_NUMBERS = 4000, 5_000_000
LEAST_KEPT_DRAWS = 500
LEAST_OVERLAP = 0.02
#: The most posterior mass that may lie beyond the range of the draws, in any one direction.
LARGEST_MISSED_MASS = 0.05
#: Up to this much lies there by chance. In funnels, the true error was under four times the rest.
USUAL_MISSED_MASS, MISSED_MASS_ERROR = 0.004, 4.0
#: The allowance, in nats, for each unit share of divergent draws.
DIVERGENCE_ERROR = 0.1
#: The tail of the weights is at most this many points, each above the next multiple of their mean.
TAIL_POINTS, LEAST_TAIL_WEIGHT = 100, 5.0
#: Where chains missed a funnel's neck, the true error was 0.2 to 3.2 times the tail's unconfirmed
#: mass.
UNVISITED_TAIL_ERROR = 1.5


def bridge(target: Target, chains: Chains, rng: np.random.Generator, budget: Budget) -> Estimate:
    """Each half of the draws in turn fits the proposal, and the other half enters the estimate."""
    r_hat = chains.r_hats.max()
    chains = affordable_draws(chains, target, budget)
    log_density = _log_density_at(target, chains)
    middle = chains.points.shape[1] // 2
    halves = (slice(None, middle), slice(middle, None))
    points = [chains.points[:, half].reshape(-1, target.dim).T for half in halves]
    values = [log_density[:, half] for half in halves]

    step = math.ceil(points[0].shape[1] / min(MOST_FITTED_DRAWS, MOST_FITTED_NUMBERS / target.dim))
    samples = [with_gradients(target, half[:, ::step], budget) for half in points]
    # A richer proposal takes time to fit, so skip it where a few points are precise enough anyway.
    few_points = budget.count(target.cost + 40 * target.dim, Share.FIT)
    recipe, first = proposals.choose(
        samples[0],
        np.ascontiguousarray(points[1][:, ::step]),
        values[1].ravel()[::step],
        good_enough=math.log1p(3 * few_points * budget.error**2),
        trust_tails=not chains.divergences,
        scarce=budget.count(target.cost) < SCARCE_POINTS,
    )
    box = np.quantile(chains.flat, [0, 1], axis=0) if chains.divergences else None
    folds = [
        _Fold.start(target, proposal, points[i], values[i], rng, sobol.REPLICATES // 2, box)
        for i, proposal in [(1, first), (0, proposals.fit(recipe, samples[1], first.tail_weight))]
    ]
    estimate = sobol.refine([fold.weights for fold in folds], lambda: _pool(folds, chains), budget)
    inflation = 1 + 10 * np.clip(r_hat - SETTLED_R_HAT, 0, 0.1)
    estimate = estimate.with_error(Source.MIXING, estimate.error * math.sqrt(inflation**2 - 1))
    tail = _unvisited_tail(folds, estimate.log_value)
    estimate = estimate.with_error(Source.UNVISITED, UNVISITED_TAIL_ERROR * tail)
    return estimate if box is None else _with_missed_mass(estimate, folds, chains)


def bridge_with_proposal(
    target: Target, proposal: Proposal, chains: Chains, rng: np.random.Generator, budget: Budget
) -> Estimate:
    """For draws that may not share the mass out correctly, and a proposal fitted without them.

    All that the draws add to the estimate counts as error, and the weights must pass the checks of
    importance sampling by themselves.
    """
    fold = _Fold.start(target, proposal, chains.flat.T, _log_density_at(target, chains), rng)
    weights = fold.weights

    def summarise() -> Estimate:
        estimate = _pool([fold], chains)
        uncapped = weights.reference + math.log(weights.means()[0].mean())
        return estimate.with_error(Source.DISAGREEMENT, abs(uncapped - estimate.log_value))

    estimate = sobol.refine([weights], summarise, budget, sobol.LEAST_EFFICIENCY)
    return sobol.with_tail_checks(estimate, weights)


def affordable_draws(chains: Chains, target: Target, budget: Budget) -> Chains:
    """Where the density is expensive, evaluations are better spent on proposals than on draws."""
    return chains.thinned(budget.count(target.cost, least=max(LEAST_KEPT_DRAWS, 20 * target.dim)))


def _log_density_at(target: Target, chains: Chains) -> FloatArray:
    values = target.log_density(chains.flat).reshape(chains.points.shape[:2])
    if count := int((~np.isfinite(values)).sum()):
        raise DrawsError(
            f"The model's log density is not finite at {count} of the draws, so they are not from "
            "this model and these data. Sample it again."
        )
    return values


@dataclass
class _Fold:
    """One proposal's weights, and its log weights at draws (chain, draw) that did not fit it."""

    weights: SobolWeights
    at_draws: FloatArray
    effective_draws: float

    @classmethod
    def start(
        cls,
        target: Target,
        proposal: Proposal,
        points: FloatArray,
        log_density: FloatArray,
        rng: np.random.Generator,
        replicates: int = sobol.REPLICATES,
        box: FloatArray | None = None,
    ) -> "_Fold":
        at_draws = log_density - proposal.log_density(points).reshape(log_density.shape)
        at_draws[np.isnan(at_draws)] = np.inf  # the proposal has no density there
        reference = float(np.quantile(at_draws, 0.1, method="lower"))
        weights = SobolWeights(target, proposal, reference, rng, replicates=replicates, box=box)
        return cls(weights, at_draws, autocorrelation_ess(log_density))

    def solve(self) -> tuple[float, FloatArray, float]:
        """The log integral, the denominator's terms and the log cap."""
        headroom = math.log(max(self.weights.size / self.effective_draws, 8))
        log_integral = self.weights.reference
        for _ in range(5):  # the cap follows the estimate, which barely depends on it
            means, log_cap = self.weights.means(log_integral + headroom)
            terms = np.exp(np.minimum(log_cap - self.at_draws, 0)) + TINY
            log_integral = self.weights.reference + math.log(means.mean()) - math.log(terms.mean())
        return log_integral, terms, log_cap


def _pool(folds: list[_Fold], chains: Chains) -> Estimate:
    values, variances, overlaps = [], [], []
    for fold in folds:
        log_integral, terms, log_cap = fold.solve()
        from_draws = terms.var() / terms.mean() ** 2 / autocorrelation_ess(terms)
        values.append(log_integral)
        variances.append(fold.weights.standard_error(log_integral, log_cap) ** 2 + from_draws)
        overlaps.append(terms.mean())
    log_value, samplers = float(np.mean(values)), [fold.weights for fold in folds]
    at_draws = folds[0].at_draws.ravel()
    advice = (
        "The proposal reaches too little of the posterior. Sample more draws, or reparameterise "
        "(for a hierarchy, try the other centring)."
    )
    return Estimate(
        log_value=log_value,
        errors={Source.MONTE_CARLO: math.sqrt(sum(variances)) / len(folds)},
        method="bridge",
        description=(
            f"Bridge sampling with {chains.size:,} draws and "
            f"{sum(each.size for each in samplers):,} proposals"
        ),
        checks=(
            Check.at_least("overlap", min(overlaps), LEAST_OVERLAP, advice),
            *sobol.undefined_check(samplers),
        ),
        log_ratios={
            "posterior": at_draws[:: math.ceil(len(at_draws) / sobol.KEPT_WEIGHTS)] - log_value,
            "proposal": samplers[0].first - log_value,
        },
    )


def _unvisited_tail(folds: list[_Fold], log_value: float) -> float:
    """The mass that the largest weights hold, less the part that the draws confirm.

    The draws are meant to measure what the proposals seldom reach. Chains that stop short of a
    narrow neck miss the same part, often without one divergence, and the estimate is then too low.
    """
    size = sum(fold.weights.size for fold in folds)
    capped = [np.minimum(fold.weights.largest, fold.solve()[2]) for fold in folds]
    largest = np.exp(np.sort(np.concatenate(capped))[-TAIL_POINTS:] - log_value)
    level = max(largest[:1].sum(), LEAST_TAIL_WEIGHT)
    if not len(tail := largest[largest > level]):
        return 0.0
    visited = np.mean([(fold.at_draws > log_value + math.log(level)).mean() for fold in folds])
    return float((tail - level).sum() / size * max(1 - visited * size / tail.sum(), 0))


def _with_missed_mass(estimate: Estimate, folds: list[_Fold], chains: Chains) -> Estimate:
    """Proposals reach past the draws, so they show whether the chains stopped short of any mass."""
    shares = sum(fold.weights.beyond_box for fold in folds) / sum(
        fold.weights.total for fold in folds
    )
    worst = int(np.argmax(np.max(shares, axis=0)))
    missed = float(np.max(shares))
    advice = (
        f"The chains stopped short of part of the posterior of '{chains.names[worst]}'. "
        "Reparameterise (for a hierarchy, try the other centring)."
    )
    check = Check.at_most("mass beyond the draws", missed, LARGEST_MISSED_MASS, advice)
    unseen = MISSED_MASS_ERROR * max(missed - USUAL_MISSED_MASS, 0)
    allowance = unseen + DIVERGENCE_ERROR * chains.divergences / chains.size
    return estimate.with_error(Source.DIVERGENCES, allowance).checked(check)
