"""Particles on the geometric path between two densities, as in an SMC sampler.

They live on islands of equal size, which never exchange particles. Each island is thus an
independent run. Points are the columns of a (dim, n) array, island after island.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import optimize, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.machine import CALL_COST
from pymc_bftest.numerics.weights import kish_ess

#: The least work of a gradient, in evaluations of the density.
GRADIENT_COST = 1.6
#: The acceptance rates that step sizes adapt to, with and without a gradient.
HAMILTONIAN_ACCEPTANCE, RANDOM_WALK_ACCEPTANCE = 0.7, 0.25
#: A rotation by this angle gives an independent draw, and more would come back again.
LARGEST_STEP = math.pi / 2
#: A trajectory that turns back has a cosine of zero between its momentum and its displacement.
LEAST_OUTWARD_COSINE = 0.15
STUCK = 3
#: The slowest warming that a search for the next temperature considers, in logs.
LEAST_LOG_INCREMENT = -60.0


class Metric(Protocol):
    """Multiplies columns by a root of the target's covariance, or by that root's transpose."""

    def times(self, z: FloatArray) -> FloatArray: ...

    def transposed(self, g: FloatArray) -> FloatArray: ...


@dataclass(frozen=True)
class Logistic:
    """Independent logistic coordinates. That is a uniform prior's form, after PyMC's transform."""

    centre: FloatArray
    scale: FloatArray

    @classmethod
    def spanning(cls, points: FloatArray) -> "Logistic":
        low, middle, high = np.quantile(points, [0.25, 0.5, 0.75], axis=1, keepdims=True)
        return cls(middle, np.where(high > low, high - low, 1.0) / (2 * math.log(3)))

    def draw(self, size: int, rng: np.random.Generator) -> FloatArray:
        return self.centre + self.scale * rng.logistic(size=(len(self.centre), size))

    @property
    def target(self) -> Target:
        def standard(points: FloatArray) -> FloatArray:
            return (points - self.centre.T) / self.scale.T

        return Target(
            dim=len(self.centre),
            log_density=lambda points: _log_logistic(standard(points)).sum(axis=1),
            gradient=lambda points: -np.tanh(standard(points) / 2) / self.scale.T,
            cost=20 * len(self.centre),
        )


def _log_logistic(z: FloatArray) -> FloatArray:
    return -np.abs(z) - 2 * np.log1p(np.exp(-np.abs(z)))


class Population:
    """Its target is ``start`` to the power ``1 - beta``, times ``end`` to the power ``beta``.

    Attributes
    ----------
    heights : ndarray
        The two log densities at each point, shape (2, n).
    steps : ndarray
        Each particle's step size.
    rejections : ndarray
        How many Hamiltonian moves in a row each particle has rejected.
    """

    def __init__(
        self,
        start: Target,
        end: Target,
        points: FloatArray,
        islands: int,
        rng: np.random.Generator,
        advance: Callable[[float], None],
    ) -> None:
        self._ends, self._rng, self._advance = (start, end), rng, advance
        self.smooth = bool(start.gradient and end.gradient)
        self.beta, self.work = 0.0, 0.0
        self.points, self.heights = points, self._heights(points)
        self._slopes = self._gradients(points) if self.smooth else None
        self.steps, self.rejections = np.ones(points.shape[1]), np.zeros(points.shape[1], int)
        self._log_weights = np.zeros((islands, points.shape[1] // islands))

    @property
    def log_masses(self) -> FloatArray:
        """Each island's estimate of its present target's log integral, less that of ``start``."""
        return special.logsumexp(self._log_weights, axis=1) - math.log(self._log_weights.shape[1])

    @property
    def log_weights(self) -> FloatArray:
        return self._log_weights.ravel()

    @property
    def stuck_share(self) -> float:
        """The share of particles that keep rejecting moves, less as many as would by chance."""
        weights = special.softmax(self.log_weights)
        once, often = (float(weights @ (self.rejections >= count)) for count in (1, STUCK))
        return often - once**STUCK

    @property
    def gradients(self) -> FloatArray | None:
        """Of the present target."""
        return None if self._slopes is None else self._blend(self._slopes)

    def next_beta(self, efficiency: float) -> float:
        """Where reweighting would leave this share of the particles effective."""
        ratios = self.heights[1] - self.heights[0]
        ratios = ratios[np.isfinite(ratios)]

        def surplus(log_increment: float) -> float:
            return kish_ess(math.exp(log_increment) * ratios) / len(ratios) - efficiency

        most = math.log(1 - self.beta)
        if not len(ratios) or surplus(most) >= 0:
            return 1.0
        if most <= LEAST_LOG_INCREMENT or surplus(LEAST_LOG_INCREMENT) <= 0:
            return min(2 * self.beta + math.exp(LEAST_LOG_INCREMENT), 1.0)
        return self.beta + math.exp(optimize.brentq(surplus, LEAST_LOG_INCREMENT, most, xtol=0.05))

    def reweight(self, beta: float, *, always_resample: bool = False) -> None:
        """Go to ``beta``, and resample each island in which under half the particles count."""
        ratios = (self.heights[1] - self.heights[0]).reshape(self._log_weights.shape)
        self._log_weights += (beta - self.beta) * ratios
        self.beta, (islands, size), log_masses = beta, ratios.shape, self.log_masses
        weights = np.exp(self._log_weights - log_masses[:, None]) / size
        uneven = np.square(weights).sum(axis=1) > (0 if always_resample else 2 / size)
        if not len(chosen := np.flatnonzero(uneven)):
            return
        # Systematic resampling of all these islands at once: the weights of each sum to one.
        offsets = np.arange(len(chosen))[:, None]
        levels = offsets + (np.arange(size) + self._rng.random((len(chosen), 1))) / size
        picks = np.searchsorted(np.cumsum(weights[chosen]), levels) - offsets * size
        rows = np.arange(islands * size).reshape(islands, size)
        rows[chosen] = chosen[:, None] * size + picks.clip(0, size - 1)
        self._take(rows.ravel())
        self._log_weights[chosen] = log_masses[chosen, None]

    def weigh(self, log_weights: FloatArray) -> None:
        self._log_weights += log_weights.reshape(self._log_weights.shape)

    def hold(self) -> None:
        """Take the points as they are for draws of ``end``."""
        self.beta = 1.0

    def move(self, leaps: int, metric: Metric | None = None, *, adapt: bool) -> int:
        """One Hamiltonian trajectory, or without a gradient ``leaps`` Metropolis steps.

        Without a ``metric``, ``start`` must be the standard normal. Its part of the motion is then
        an exact rotation, as in split HMC, which takes long steps in any dimension.

        With ``adapt`` the move is not exact: each particle tunes its own step size, and the
        trajectory ends early once most have slowed in their outward course. Returns the leaps made.
        """
        for _ in range(1 if self.smooth else leaps):
            points, slopes, gain, made = self._trajectory(
                leaps if self.smooth else 1, metric, adapt
            )
            chances = self._accept(points, gain, slopes)
            if adapt:
                wanted = HAMILTONIAN_ACCEPTANCE if self.smooth else RANDOM_WALK_ACCEPTANCE
                self.steps = np.minimum(self.steps * np.exp(chances - wanted), LARGEST_STEP)
        return made if self.smooth else leaps

    def _trajectory(
        self, leaps: int, metric: Metric | None, may_stop: bool
    ) -> tuple[FloatArray, FloatArray | None, FloatArray, int]:
        """Its end, the gradients there, the kinetic energy lost, and its number of leaps."""
        points, slopes = self.points, self._slopes
        momenta = self._rng.standard_normal(points.shape)
        steps = self.steps * self._rng.uniform(0.7, 1.1, len(self.steps))
        cosine, sine, energy = np.cos(steps), np.sin(steps), _half_squares(momenta)
        kick, travelled = self._force(points, slopes, metric) * steps / 2, np.zeros_like(points)
        for made in range(1, leaps + 1):
            momenta += kick
            if may_stop:
                travelled += momenta
            if metric:
                points = points + steps * metric.times(momenta)
            else:
                points, momenta = cosine * points + sine * momenta, cosine * momenta - sine * points
            slopes = self._gradients(points) if self.smooth else None
            kick = self._force(points, slopes, metric) * (steps / 2)
            momenta += kick
            if may_stop and made < leaps:
                outward = np.einsum("ij,ij->j", travelled, momenta)
                outward /= 2 * np.sqrt(_half_squares(travelled) * _half_squares(momenta))
                if not np.median(np.nan_to_num(outward)) > LEAST_OUTWARD_COSINE:
                    break
        return points, slopes, energy - _half_squares(momenta), made

    def jump(self, spread: Logistic, times: int) -> float:
        """Redraw one or two coordinates, which crosses valleys. Returns the acceptance rate."""
        (dim, size), before, rate = self.points.shape, self.points, 0.0
        for _ in range(times):
            points, correction = self.points.copy(), np.zeros(size)
            for every in (1, 2):
                columns = np.arange(self._rng.integers(every), size, every)
                rows = self._rng.integers(dim, size=len(columns))
                centre, scale = spread.centre[rows, 0], spread.scale[rows, 0]
                old = (points[rows, columns] - centre) / scale
                new = self._rng.logistic(size=len(rows))
                points[rows, columns] = centre + scale * new
                correction[columns] += _log_logistic(old) - _log_logistic(new)
            rate += self._accept(points, correction, None).mean() / times
        if self._slopes is not None and (moved := (self.points != before).any(axis=0)).any():
            self._slopes[:, :, moved] = self._gradients(self.points[:, moved])
        return rate

    def _accept(
        self, points: FloatArray, log_correction: FloatArray, slopes: FloatArray | None
    ) -> FloatArray:
        heights = self._heights(points)
        log_ratios = self._blend(heights) - self._blend(self.heights) + log_correction
        chances = np.exp(np.minimum(np.nan_to_num(log_ratios, nan=-np.inf), 0))
        accepted = self._rng.random(len(chances)) < chances
        self.points = np.where(accepted, points, self.points)
        self.heights = np.where(accepted, heights, self.heights)
        if slopes is not None and self._slopes is not None:
            self._slopes = np.where(accepted, slopes, self._slopes)
            self.rejections = np.where(accepted, 0, self.rejections + 1)
        return chances

    def _force(self, points: FloatArray, slopes: FloatArray | None, metric: Metric | None) -> Any:
        if slopes is None:
            return 0.0
        return metric.transposed(self._blend(slopes)) if metric else self._blend(slopes) + points

    def _blend(self, pair: FloatArray) -> FloatArray:
        return pair[1] if self.beta == 1 else (1 - self.beta) * pair[0] + self.beta * pair[1]

    def _take(self, rows: IntArray) -> None:
        self.points, self.heights = self.points[:, rows], self.heights[:, rows]
        self.steps, self.rejections = self.steps[rows], self.rejections[rows]
        if self._slopes is not None:
            self._slopes = self._slopes[:, :, rows]

    def _heights(self, points: FloatArray) -> FloatArray:
        """Where either density is zero or undefined, so is the target after the first step."""
        self._spend(cost_of_batch(*self._ends, size=points.shape[1]))
        heights = np.array([each.log_density(points.T) for each in self._ends])
        return np.where(np.isfinite(heights).all(axis=0), heights, np.array([[0], [-np.inf]]))

    def _gradients(self, points: FloatArray) -> FloatArray:
        """Zero where they are undefined. Any force leaves the target as it is."""
        self._spend(cost_of_gradients(*self._ends, size=points.shape[1]))
        slopes = np.array([each.gradient(points.T).T for each in self._ends if each.gradient])
        return slopes if np.isfinite(slopes.sum()) else np.where(np.isfinite(slopes), slopes, 0)

    def _spend(self, work: float) -> None:
        self.work += work
        self._advance(work)


def cost_of_batch(*targets: Target, size: int) -> float:
    """The work of one evaluation of each target at a population, with the moves' own."""
    return size * sum(each.cost + 8 * each.dim for each in targets) + 100 * CALL_COST


def cost_of_gradients(*targets: Target, size: int) -> float:
    usual = GRADIENT_COST * cost_of_batch(*targets, size=size)
    return max(usual, sum(each.gradient_work(size) for each in targets))


def _half_squares(columns: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", columns, columns) / 2
