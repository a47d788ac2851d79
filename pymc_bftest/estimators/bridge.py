"""Bridge sampling (Meng and Wong, 1996).

With w = target / proposal and any cap c, the integral is

    mean over proposals of min(w, c)  /  mean over posterior draws of min(1, c / w).

The numerator is importance sampling with bounded weights; the denominator measures the share of
the posterior that the cap leaves in. The cap is where a proposal and an effective draw are equally
informative, as in the optimal bridge. Unlike that bridge, this one is linear in the bulk of the
weights, so the gains of Sobol points and of mirroring (as in Warp-III) come through in full.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import DiagnosticError, DrawsError
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators import sobol_weights as weights
from pymc_bftest.estimators.adaptation import SCARCE_POINTS, adapt, sample_at
from pymc_bftest.estimators.estimate import Estimate, Goal
from pymc_bftest.estimators.proposals import Proposal, Sample
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.proposals.linear import rescale
from pymc_bftest.estimators.sobol_weights import SobolWeights
from pymc_bftest.estimators.target import Target
from pymc_bftest.estimators.warp_u import WarpU
from pymc_bftest.numerics.chains import SETTLED_R_HAT, Chains, autocorrelation_ess
from pymc_bftest.results.checks import Check

#: A fit gains little from more draws than this, or more numbers in all than the next.
MOST_FITTED_DRAWS = 4000
MOST_FITTED_NUMBERS = 5_000_000
LEAST_KEPT_DRAWS = 500
#: The share of the mass that may lie in unvisited modes, of draws that are taken to have mixed.
MOST_UNVISITED = 0.01
LEAST_OVERLAP = 0.02
TINY = 1e-300
#: The most posterior mass that may lie beyond the range of the draws, in any one direction.
LARGEST_MISSED_MASS = 0.05
#: Up to this much lies there by chance. In funnels, the true error was under four times the rest.
USUAL_MISSED_MASS = 0.004
MISSED_MASS_ERROR = 4.0
#: The error, in nats, for each unit share of divergent draws.
DIVERGENCE_ERROR = 0.1
#: The tail of the weights is at most this many points, each above the next multiple of their mean.
TAIL_POINTS, LEAST_TAIL_WEIGHT = 100, 5.0
#: Where chains missed a neck, the true error was 0.2 to 3.2 times the tail's unconfirmed mass.
UNVISITED_TAIL_ERROR = 1.5


def bridge(target: Target, chains: Chains, rng: np.random.Generator, goal: Goal) -> Estimate:
    """Each half of the draws in turn fits the proposal, and the other half enters the estimate."""
    r_hat = chains.r_hats.max()
    chains = _affordable(chains, target, goal)
    log_density = log_density_at(target, chains)
    middle = chains.points.shape[1] // 2
    halves = (slice(None, middle), slice(middle, None))
    points = [chains.points[:, half].reshape(-1, target.dim).T for half in halves]
    values = [log_density[:, half] for half in halves]

    step = math.ceil(points[0].shape[1] / min(MOST_FITTED_DRAWS, MOST_FITTED_NUMBERS / target.dim))
    samples = [sample_at(target, half[:, ::step], goal) for half in points]
    # A richer proposal takes time to fit, so skip it where a few points meet the goal anyway.
    few_points = goal.work / 10 / (target.cost + 40 * target.dim)
    recipe, first = proposals.choose(
        samples[0],
        np.ascontiguousarray(points[1][:, ::step]),
        values[1].ravel()[::step],
        good_enough=math.log1p(4 * few_points * goal.error**2),
        trust_tails=not chains.divergences,
        scarce=goal.work / target.cost < SCARCE_POINTS,
    )
    box = (
        np.array([chains.flat.min(axis=0), chains.flat.max(axis=0)]) if chains.divergences else None
    )
    folds = [
        Fold.start(target, proposal, points[i], values[i], rng, weights.REPLICATES // 2, box)
        for i, proposal in [(1, first), (0, proposals.fit(recipe, samples[1], first.caution))]
    ]
    inflation = 1 + 10 * np.clip(r_hat - SETTLED_R_HAT, 0, 0.1)
    estimate = weights.refine([fold.tally for fold in folds], lambda: _pool(folds, chains), goal)
    estimate = replace(estimate, error=float(estimate.error * inflation))
    estimate = estimate.widened(UNVISITED_TAIL_ERROR * _unvisited_tail(folds, estimate.log_value))
    return estimate if box is None else _with_missed_mass(estimate, folds, chains)


def bridge_over_modes(
    warp: WarpU, chains: Chains, rng: np.random.Generator, goal: Goal
) -> Estimate:
    """Draws that move freely between all the modes are bridged as usual, in the folded space.

    Others say nothing of how the modes share the mass. They start the proposal, which then adapts
    on its own points. All that they add to the estimate is counted as error, and the weights must
    pass the tail check by themselves.
    """
    chains = _affordable(chains, warp.target, goal)
    target, folded = warp.target, warp.fold(chains.flat, rng)
    log_density = target.log_density(folded)
    if not np.isfinite(log_density).all():
        raise DiagnosticError(
            "Some draws lie far from every peak of the posterior. Sample for longer, or "
            "reparameterise."
        )
    moved = chains.moved_to(folded, ["the modes"] * target.dim)
    if warp.share_unvisited(folded) < MOST_UNVISITED and all(
        check.passed for check in moved.checks()
    ):
        return bridge(target, moved, rng, goal).checked(*moved.checks())
    proposal, _ = adapt(
        target, _from_folded_draws(target, folded, log_density, rng, goal), rng, goal
    )
    return _unaided(target, proposal, moved, rng, goal)


def bridge_over_scores(
    target: Target, chains: Chains, columns: IntArray, rng: np.random.Generator, goal: Goal
) -> Estimate:
    """``columns`` are normal scores, of which the draws may have left a wide range unvisited."""
    chains = _affordable(chains, target, goal)
    points = chains.flat.T.copy()
    points[columns] = rng.standard_normal((len(columns), chains.size))
    start = proposals.fit((rescale,), Sample(points, None))
    return _unaided(target, adapt(target, [start], rng, goal, rough=True)[0], chains, rng, goal)


def _unaided(
    target: Target, proposal: Proposal, chains: Chains, rng: np.random.Generator, goal: Goal
) -> Estimate:
    fold = Fold.start(target, proposal, chains.flat.T, log_density_at(target, chains), rng)

    def summarise() -> Estimate:
        estimate = _pool([fold], chains)
        uncapped = fold.tally.reference + math.log(fold.tally.total / fold.tally.size + TINY)
        return estimate.widened(abs(uncapped - estimate.log_value))

    return weights.refine([fold.tally], summarise, goal, unaided=True)


def _from_folded_draws(
    target: Target,
    folded: FloatArray,
    log_density: FloatArray,
    rng: np.random.Generator,
    goal: Goal,
) -> list[Proposal]:
    """Candidates: the plain normal, and a fit that ignores which modes the draws are in."""
    points = folded.T.copy()
    sample = sample_at(target, points[:, : len(folded) // 2], goal)
    picker = rng.standard_normal(sample.points.shape[1])
    gradients = None if sample.gradients is None else np.vstack([sample.gradients[:-1], -picker])
    sample = Sample(np.vstack([sample.points[:-1], picker]), gradients)
    log_density = log_density - standard_normal(points[-1:])
    points[-1] = rng.standard_normal(len(folded))
    log_density += standard_normal(points[-1:])
    rest = slice(len(folded) // 2, None)
    _, fitted = proposals.choose(sample, points[:, rest], log_density[rest], good_enough=0.01)
    return [Proposal(target.dim, []), fitted]


def _affordable(chains: Chains, target: Target, goal: Goal) -> Chains:
    """Where the density is dear, evaluations are better spent on proposals than on draws."""
    return chains.thinned(max(int(goal.work / target.cost), LEAST_KEPT_DRAWS, 20 * target.dim))


def log_density_at(target: Target, chains: Chains) -> FloatArray:
    values = target.log_density(chains.flat).reshape(chains.points.shape[:2])
    if count := int((~np.isfinite(values)).sum()):
        raise DrawsError(
            f"The model's log density is not finite at {count} of the draws, so they are not from "
            "this model and these data. Sample it again."
        )
    return values


@dataclass
class Fold:
    """One proposal's tally, and the log weights at draws (chain, draw) that did not fit it."""

    tally: SobolWeights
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
        replicates: int = weights.REPLICATES,
        box: FloatArray | None = None,
    ) -> "Fold":
        at_draws = log_density - proposal.log_density(points).reshape(log_density.shape)
        at_draws[np.isnan(at_draws)] = np.inf  # the proposal has no density there
        reference = float(np.quantile(at_draws, 0.1, method="lower"))
        tally = SobolWeights(target, proposal, reference, rng, replicates=replicates, box=box)
        return cls(tally, at_draws, autocorrelation_ess(log_density))

    def solve(self) -> tuple[float, FloatArray, FloatArray, float]:
        """The log integral, the numerator's replicates, the denominator's terms and the log cap."""
        headroom = math.log(max(self.tally.size / self.effective_draws, 8))
        log_integral = self.tally.reference
        for _ in range(5):  # the cap follows the estimate, which barely depends on it
            means, log_cap = self.tally.means(log_integral + headroom)
            terms = np.exp(np.minimum(log_cap - self.at_draws, 0))
            log_integral = self.tally.reference + math.log(
                (means.mean() + TINY) / (terms.mean() + TINY)
            )
        return log_integral, means + TINY, terms + TINY, log_cap


def _pool(folds: list[Fold], chains: Chains) -> Estimate:
    values, variances, overlaps = [], [], []
    for fold in folds:
        log_integral, means, terms, log_cap = fold.solve()
        from_draws = terms.var() / terms.mean() ** 2 / autocorrelation_ess(terms)
        rare = weights.rare_weight_error(fold.tally, log_integral, log_cap)
        values.append(log_integral)
        variances.append(weights.standard_error(means) ** 2 + from_draws + rare**2)
        overlaps.append(terms.mean())
    error = math.sqrt(sum(variances)) / len(folds)
    log_value = float(np.mean(values))
    tallies = [fold.tally for fold in folds]
    advice = (
        "The proposal reaches too little of the posterior. Sample more draws, or reparameterise "
        "(for a hierarchy, try the other centring)."
    )
    return Estimate(
        log_value=log_value,
        error=float(error),
        method="bridge",
        description=(
            f"Bridge sampling with {chains.size:,} draws and "
            f"{sum(tally.size for tally in tallies):,} proposals"
        ),
        checks=(
            Check.at_least("overlap", min(overlaps), LEAST_OVERLAP, advice),
            *weights.undefined_check(tallies),
        ),
        log_ratios={
            "posterior": folds[0].at_draws.ravel()[:: -(-folds[0].at_draws.size // weights.KEPT)]
            - log_value,
            "proposal": tallies[0].first - log_value,
        },
    )


def _unvisited_tail(folds: list[Fold], log_value: float) -> float:
    """The mass that the largest weights hold, less the part that the draws confirm.

    The draws are meant to measure what the proposals seldom reach. Chains that stop short of a
    narrow neck miss the same part, often without one divergence, and the estimate is then too low.
    """
    size = sum(fold.tally.size for fold in folds)
    capped = [np.minimum(fold.tally.largest, fold.solve()[3]) for fold in folds]
    largest = np.exp(np.sort(np.concatenate(capped))[-TAIL_POINTS:] - log_value)
    level = max(largest[:1].sum(), LEAST_TAIL_WEIGHT)
    if not len(tail := largest[largest > level]):
        return 0.0
    visited = np.mean([(fold.at_draws > log_value + math.log(level)).mean() for fold in folds])
    return float((tail - level).sum() / size * max(1 - visited * size / tail.sum(), 0))


def _with_missed_mass(estimate: Estimate, folds: list[Fold], chains: Chains) -> Estimate:
    """Proposals reach past the draws, so they show whether the chains stopped short of any mass."""
    shares = sum(fold.tally.beyond_box for fold in folds) / sum(fold.tally.total for fold in folds)
    worst = int(np.argmax(np.max(shares, axis=0)))
    missed = float(np.max(shares))
    advice = (
        f"The chains stopped short of part of the posterior of '{chains.names[worst]}'. "
        'Reparameterise (for a hierarchy, try the other centring), or use method="auto".'
    )
    check = Check.at_most("mass beyond the draws", missed, LARGEST_MISSED_MASS, advice)
    unseen = MISSED_MASS_ERROR * max(missed - USUAL_MISSED_MASS, 0)
    return estimate.widened(unseen + DIVERGENCE_ERROR * chains.divergences / chains.size).checked(
        check
    )
