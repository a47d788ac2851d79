"""Importance weights from Sobol points, tallied in memory that does not grow with their number."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special
from scipy.stats import qmc

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.estimate import Estimate, Goal
from pymc_bftest.estimators.proposals import Proposal
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.weights import pareto_k
from pymc_bftest.results.checks import Check

#: Independent randomisations of the Sobol points. Their spread is the standard error.
REPLICATES = 32
SOBOL_BITS = 30
CHUNK_ELEMENTS = 2**16
#: Weights are binned by powers of two, this many on each side of the reference.
OCTAVES = 64
#: How many of the largest log weights are kept for the tail check, and how many others for plots.
KEPT = 500
#: Weights under this multiple of their mean have no tail worth fitting.
MODEST_WEIGHT = 30.0
#: Without draws to vouch for the tails, a proposal is trusted only if it fits this well.
LEAST_EFFICIENCY = 0.05
LARGEST_TAIL_MASS = 0.02


class SobolWeights:
    """The weights, target over proposal, of mirrored pairs of randomised Sobol points.

    Mirroring cancels all that is odd in the log weight, such as skew. ``reference`` is a guess at
    the log integral, good to about 30 nats. With ``box``, a lower and an upper limit for each
    coordinate, the weight that falls beyond each limit is tallied too.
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
        self.cost = target.cost + proposal.cost + 40
        self._sobol = qmc.Sobol(proposal.n_inputs, bits=SOBOL_BITS, rng=rng)
        self._shifts = rng.integers(
            2**SOBOL_BITS, size=(proposal.n_inputs, 1, replicates), dtype=np.int32
        )
        self._counts = np.zeros((replicates, 2 * OCTAVES + 1))
        self._sums = np.zeros_like(self._counts)
        self.beyond_box = np.zeros((2, target.dim))
        self.pairs = self.n_undefined = 0
        self._sum_of_squares = 1e-300
        self.largest, self.first = np.empty(0), np.empty(0)

    @property
    def size(self) -> int:
        return 2 * self.pairs * len(self._counts)

    @property
    def total(self) -> float:
        return float(self._sums.sum())

    @property
    def efficiency(self) -> float:
        """The effective share of the points."""
        return self.total**2 / self._sum_of_squares / self.size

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
        totals = self._sums[:, :under].sum(axis=1) + 2.0**octave * self._counts[:, under:].sum(
            axis=1
        )
        return totals / (2 * self.pairs), self.reference + octave * math.log(2)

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
        floor = self.largest[0] if len(self.largest) == KEPT else -np.inf
        self.largest = np.sort(np.append(self.largest, log_weights[log_weights > floor]))[-KEPT:]
        self.first = np.append(self.first, log_weights[: KEPT - len(self.first)])


def power_of_two(at_most: float) -> int:
    return 2 ** int(math.log2(max(at_most, 1)))


def refine(
    tallies: Sequence[SobolWeights],
    estimate: Callable[[], Estimate],
    goal: Goal,
    *,
    unaided: bool = False,
) -> Estimate:
    """Add points to every tally until ``estimate()`` meets the goal or the budget is spent.

    ``unaided`` weights have no draws to vouch for their tail, so they are checked by themselves.
    """
    work_per_pair = sum(2 * len(tally._counts) * tally.cost for tally in tallies)
    # Too few points would miss the rare large weights, and so understate the error.
    pairs = power_of_two(np.clip(goal.work / 24 / work_per_pair, 16, 512))
    while True:
        for tally in tallies:
            tally.extend(pairs, goal.advance)
        result, done = estimate(), tallies[0].pairs
        affordable = goal.further_work(result.error, done * work_per_pair) / work_per_pair
        pairs = min(done, power_of_two(affordable))
        hopeless = unaided and tallies[0].efficiency < LEAST_EFFICIENCY / 2
        if affordable < 1 or pairs < done / 4 or hopeless:
            return _with_tail_checks(result, tallies[0]) if unaided else result


def standard_error(replicate_means: FloatArray) -> float:
    """Of the log of their mean. The allowance is for the uncertainty of the spread itself."""
    count = len(replicate_means)
    return float(
        (1 + 2 / count) * replicate_means.std(ddof=1) / replicate_means.mean() / count**0.5
    )


def rare_weight_error(tally: SobolWeights, log_integral: float, log_cap: float = math.inf) -> float:
    """What one more weight like the largest would add, and what NaN or a narrow gap may hide."""
    largest = math.exp(min(min(tally.largest.max(initial=-np.inf), log_cap) - log_integral, 300))
    return math.hypot(max(largest - 3, 0), tally.n_undefined, tally.target.stepped) / tally.size


def undefined_check(tallies: Sequence[SobolWeights]) -> list[Check]:
    count = sum(tally.n_undefined for tally in tallies)
    advice = (
        "They count as zero density, which may be wrong. Look for a log, root or power of a "
        "negative number in the model."
    )
    limit = sum(tally.size for tally in tallies) // 100
    return [Check.at_most("proposals with a NaN density", count, limit, advice)] if count else []


def _with_tail_checks(estimate: Estimate, tally: SobolWeights) -> Estimate:
    advice = (
        'The proposal misses part of the posterior. Use method="auto" with draws from pm.sample(), '
        "or reparameterise the model (for a hierarchy, try the other centring)."
    )
    efficient = Check.at_least("effective share", tally.efficiency, LEAST_EFFICIENCY, advice)
    estimate = estimate.checked(efficient)
    weights = np.exp(np.minimum(tally.largest - estimate.log_value, 300))
    if not efficient.passed or len(weights) < KEPT or weights[-1] <= MODEST_WEIGHT:
        return estimate
    shape = pareto_k(weights, tally.size)
    if shape <= 0.5:
        return estimate.checked(Check.at_most("Pareto k", shape, 0.7, advice))
    # The variance is infinite, so the tail that was seen is the measure of the one that was not.
    tail = weights[-int(3 * KEPT**0.5) :]
    mass = float((tail - tail[0]).sum()) / tally.size
    name = f"mass in a tail with Pareto k {shape:.2f}"
    return estimate.widened(mass * min(5 * (shape - 0.5), 3)).checked(
        Check.at_most(
            name, mass, LARGEST_TAIL_MASS if shape > 0.7 else 5 * LARGEST_TAIL_MASS, advice
        )
    )
