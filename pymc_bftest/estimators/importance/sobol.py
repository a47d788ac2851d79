"""The importance sampler: randomised Sobol points, with weights held in constant memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special
from scipy.stats import qmc

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.estimate import Estimate, Source
from pymc_bftest.estimators.proposals import Proposal
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.machine import CHUNK_ELEMENTS, TINY
from pymc_bftest.numerics.weights import (
    FINITE_VARIANCE_K,
    LARGEST_K,
    LEAST_ESS,
    WeightedSample,
    kish_ess_from_sums,
    pareto_k,
    power_of_two,
    relative_standard_error,
)
from pymc_bftest.results.checks import Check

#: Independent randomisations of the Sobol points. Their spread gives the standard error.
REPLICATES = 32
SOBOL_BITS = 30
#: Weights are binned by powers of two, this many on each side of the reference.
OCTAVES = 64
#: How many of the largest log weights are kept for the tail check, and how many others for plots.
KEPT_WEIGHTS = 500
#: Without draws to confirm its tails, a fitted proposal is trusted only if it is this efficient.
LEAST_EFFICIENCY = 0.05
LARGEST_TAIL_MASS = 0.02
#: The share of the error that is left after three doublings, beyond which more are not worth it.
STALLED = 0.8


def weighted_sample(
    target: Target, proposal: Proposal, size: int, rng: np.random.Generator
) -> WeightedSample:
    """Independent points, all of which are kept. An undefined density counts as zero."""
    points, log_proposal = proposal.push(rng.standard_normal((proposal.n_inputs, size)))
    with np.errstate(all="ignore"):
        log_weights = target.log_density(points.T) - log_proposal
    return WeightedSample(points.T, np.where(log_weights < np.inf, log_weights, -np.inf))


class SobolWeights:
    """Sums of the weights, target over proposal, of antithetic pairs of randomised Sobol points.

    Antithetic pairs cancel all that is odd in the log weight, such as skew. ``reference`` is a
    guess at the log integral, good to about 30 nats. With ``box``, a lower and an upper limit for
    each coordinate, the weight that falls beyond each limit is summed too.
    """

    def __init__(
        self,
        target: Target,
        proposal: Proposal,
        reference: float,
        rng: np.random.Generator,
        *,
        replicates: int = REPLICATES,
        box: FloatArray | None = None,
    ) -> None:
        self.target, self.proposal, self.reference, self._box = target, proposal, reference, box
        self.cost, self.replicates = target.cost + proposal.cost + 40, replicates
        self._sobol = qmc.Sobol(proposal.n_inputs, bits=SOBOL_BITS, rng=rng)
        self._shifts = rng.integers(
            2**SOBOL_BITS, size=(proposal.n_inputs, 1, replicates), dtype=np.int32
        )
        self._counts = np.zeros((replicates, 2 * OCTAVES + 1))
        self._sums = np.zeros_like(self._counts)
        self.beyond_box = np.zeros((2, target.dim))
        self.pairs = self.n_undefined = 0
        self._sum_of_squares = TINY
        self.largest, self.first = np.empty(0), np.empty(0)

    @property
    def size(self) -> int:
        return 2 * self.pairs * self.replicates

    @property
    def total(self) -> float:
        return float(self._sums.sum())

    @property
    def efficiency(self) -> float:
        """The effective sample size over the number of points."""
        return kish_ess_from_sums(self.total, self._sum_of_squares) / self.size

    def extend(self, pairs: int, advance: Callable[[float], None]) -> None:
        """Add ``pairs`` to each replicate. The first call must ask for a power of two."""
        most = power_of_two(CHUNK_ELEMENTS / (2 * self._shifts.size))
        for done in range(0, pairs, most):
            before = self.size
            self._add(min(most, pairs - done))
            advance((self.size - before) * self.cost)

    def means(self, log_cap: float = math.inf) -> tuple[FloatArray, float]:
        """Each replicate's mean capped weight over ``exp(reference)``, and the rounded log cap."""
        octave = round(np.clip((log_cap - self.reference) / math.log(2), -OCTAVES, OCTAVES))
        under = OCTAVES + octave + 1
        capped = 2.0**octave * self._counts[:, under:].sum(axis=1)
        means = (self._sums[:, :under].sum(axis=1) + capped) / (2 * self.pairs)
        return means + TINY, self.reference + octave * math.log(2)

    def standard_error(self, log_integral: float, log_cap: float = math.inf) -> float:
        """Of the log of the mean capped weight.

        The replicates' spread misses rare events. So this adds what one more weight like the
        largest would change, and what the points with a NaN density or a narrow gap may hide.
        """
        largest = math.exp(
            min(self.largest.max(initial=-np.inf), log_cap, log_integral + 300) - log_integral
        )
        rare = math.hypot(max(largest - 3, 0), self.n_undefined, self.target.stepped) / self.size
        return math.hypot(relative_standard_error(self.means(log_cap)[0]), rare)

    def _add(self, pairs: int) -> None:
        digits = (self._sobol.random(pairs).T * 2**SOBOL_BITS).astype(np.int32)
        shifted = (digits[:, :, None] ^ self._shifts).reshape(len(digits), -1)
        z = special.ndtri((shifted + 0.5) / 2**SOBOL_BITS)
        points, log_proposal = self.proposal.push(np.hstack([z, -z]))
        with np.errstate(all="ignore"):
            log_weights = self.target.log_density(points.T) - log_proposal
        undefined = ~(log_weights < np.inf)
        log_weights[undefined] = -np.inf
        relative = (log_weights - self.reference).clip(-800, 300)
        weights = np.exp(relative)

        replicates, bins = self._counts.shape
        octaves = np.ceil(relative / math.log(2)).clip(-OCTAVES, OCTAVES).astype(np.intp)
        cells = (octaves.reshape(-1, replicates) + OCTAVES + bins * np.arange(replicates)).ravel()
        self._counts += np.bincount(cells, minlength=replicates * bins).reshape(-1, bins)
        self._sums += np.bincount(cells, weights, replicates * bins).reshape(-1, bins)
        if self._box is not None:
            low, high = self._box[:, :, None]
            self.beyond_box += [(points < low) @ weights, (points > high) @ weights]
        self.pairs += pairs
        self._sum_of_squares += weights @ weights
        self.n_undefined += int(undefined.sum())
        floor = self.largest[0] if len(self.largest) == KEPT_WEIGHTS else -np.inf
        largest = np.append(self.largest, log_weights[log_weights > floor])
        self.largest = np.sort(largest)[-KEPT_WEIGHTS:]
        self.first = np.append(self.first, log_weights[: KEPT_WEIGHTS - len(self.first)])


def importance_estimate(
    weights: SobolWeights,
    budget: Budget,
    least_efficiency: float = LEAST_EFFICIENCY,
    most_points: float = math.inf,
) -> Estimate:
    """Importance sampling until the error or the budget is reached, with its checks."""

    def summarise() -> Estimate:
        log_value = weights.reference + math.log(weights.means()[0].mean())
        return Estimate(
            log_value=log_value,
            errors={Source.MONTE_CARLO: weights.standard_error(log_value)},
            method="importance",
            description=f"Importance sampling with {weights.size:,} Sobol points",
            checks=undefined_check([weights]),
            log_ratios={"proposal": weights.first - log_value},
        )

    def checked() -> Estimate:
        return with_tail_checks(summarise(), weights, least_efficiency)

    # Fitting the tail needs a slow import, so it waits until the standard error is small enough.
    refine([weights], summarise, budget, least_efficiency, most_points)
    return refine([weights], checked, budget, least_efficiency, most_points)


def refine(
    samplers: Sequence[SobolWeights],
    summarise: Callable[[], Estimate],
    budget: Budget,
    least_efficiency: float = 0.0,
    most_points: float = math.inf,
) -> Estimate:
    """Add points to every sampler until the estimate is precise enough or the budget is spent.

    Given ``least_efficiency``, it gives up on a proposal that is far short of it or fails a check.
    """
    first = samplers[0]
    work_per_pair = sum(2 * each.replicates * each.cost for each in samplers)
    # Too few points would miss the rare large weights, and so understate the error.
    pairs = 0 if first.pairs else power_of_two(budget.count(work_per_pair, Share.PILOT, 16, 512))
    errors = [math.inf] * 3
    while True:
        for each in samplers:
            each.extend(pairs, budget.advance)
        estimate, done = summarise(), first.pairs
        affordable = budget.further_work(estimate.error, done * work_per_pair) / work_per_pair
        pairs = min(done, power_of_two(affordable))
        spent = affordable < 1 or pairs < done / 4 or first.size >= most_points
        hopeless = least_efficiency and not estimate.passed
        errors.append(estimate.error)
        # Eight times the points bought little, so the error comes from something else.
        stalled = estimate.error > STALLED * errors[-4] and done * work_per_pair > budget.work()
        if spent or hopeless or stalled or first.efficiency < least_efficiency / 2:
            return replace(estimate, draw=partial(weighted_sample, first.target, first.proposal))


def undefined_check(samplers: Sequence[SobolWeights]) -> tuple[Check, ...]:
    return check_undefined(*np.sum([(each.n_undefined, each.size) for each in samplers], axis=0))


def check_undefined(count: int, size: int) -> tuple[Check, ...]:
    advice = (
        "They count as zero density, which may be wrong. Look for a log, root or power of a "
        "negative number in the model."
    )
    limit = size // 100
    return (Check.at_most("proposals with a NaN density", count, limit, advice),) if count else ()


def with_tail_checks(
    estimate: Estimate, weights: SobolWeights, least_efficiency: float = LEAST_EFFICIENCY
) -> Estimate:
    """For weights whose tail no draws confirm. With no ``least_efficiency``, the ESS is checked."""
    advice = (
        "The proposal misses part of the posterior. Reparameterise the model (for a hierarchy, try "
        "the other centring), or raise effort."
    )
    least = least_efficiency or LEAST_ESS / weights.size
    check = Check.at_least("importance ESS / number of points", weights.efficiency, least, advice)
    estimate = estimate.checked(check)
    largest = np.exp(np.minimum(weights.largest - estimate.log_value, 300))
    if not check.passed or len(largest) < KEPT_WEIGHTS:
        return estimate
    if (shape := pareto_k(largest, weights.size)) <= FINITE_VARIANCE_K:
        check = Check.at_most("Pareto k", shape, LARGEST_K, advice)
        return estimate.checked(check) if math.isfinite(shape) else estimate
    # The variance is infinite, so the mass in the tail that was seen scales an allowance for the
    # part that was not. It grows with k, which is taken one standard error (0.2) higher.
    tail = largest[-int(3 * KEPT_WEIGHTS**0.5) :]
    mass = float((tail - tail[0]).sum()) / weights.size
    limit = LARGEST_TAIL_MASS * (1 if shape > LARGEST_K else 5)
    check = Check.at_most(f"mass in a tail with Pareto k {shape:.2f}", mass, limit, advice)
    allowance = mass * min(5 * (shape + 0.2 - FINITE_VARIANCE_K), 3)
    return estimate.with_error(Source.HEAVY_TAIL, allowance).checked(check)
