"""One update of a set of coefficients, given the model's other variables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable as Tensor
from scipy import linalg

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.distributions.sampling import kernel, matrices
from pymc_bftest.distributions.sampling.functions import State, StateFunction, total
from pymc_bftest.distributions.sampling.gaussian import GaussianLikelihood
from pymc_bftest.distributions.sampling.kernel import QuadraticLikelihood
from pymc_bftest.distributions.sampling.layout import CoefficientLayout
from pymc_bftest.distributions.sampling.line import LOC, PRECISION
from pymc_bftest.distributions.sampling.local import Evaluation, LocalLikelihood, TrueDensity

#: A small model's moves are repeated up to this many, which costs little beside PyMC's own work.
LEAST_MOVES = 150
#: They double in tuning, up to this many, while a sign's autocorrelation exceeds the limit.
MOST_MOVES, LARGEST_AUTOCORRELATION = 1500, 0.25
#: The multiplications at each draw for collapsed moves, each of which costs (included)².
COLLAPSED_BUDGET = 4e7
#: Under an approximate quadratic, moves are accepted in runs, whose length adapts to this rate.
RUN_ACCEPTANCE = 0.6
MAX_RUNS = 12
#: A few moves use a tempered likelihood, to reach regions where the quadratic fits poorly.
TEMPERING_POWERS = (0.3, 0.03, 0.0)
HMC_ACCEPTANCE = 0.8
MAX_LEAPFROGS = 16
#: Random-walk proposals for a hyperparameter, and their optimal acceptance rate in one dimension.
WALK_STEPS, WALK_ACCEPTANCE = 4, 0.44


class HyperparameterMove:
    """Random-walk Metropolis on a slab's own parameters, with the excluded values integrated out.

    Those values are draws from the slab. A thousand of them would pin its scale down, and NUTS,
    which must hold them fixed, would then move it only a few percent at a time.
    """

    def __init__(
        self, sizes: Mapping[str, int], terms: Sequence[Tensor], compile_kwargs: Mapping[str, Any]
    ) -> None:
        self._elements = [(name, i) for name, size in sizes.items() for i in range(size)]
        self._log_density = StateFunction([total(terms)], compile_kwargs)
        self.start_chain()

    def start_chain(self) -> None:
        self._log_steps = np.zeros(len(self._elements))

    def __call__(self, state: State, rng: np.random.Generator, gain: float) -> State:
        """``gain`` is how fast the step sizes adapt: 0 after tuning."""
        current = float(self._log_density(state)[0])
        for j, (name, i) in list(enumerate(self._elements)) * WALK_STEPS:
            value = np.array(state[name])
            value.flat[i] += math.exp(self._log_steps[j]) * rng.normal()
            proposal = state | {name: value}
            proposed = float(self._log_density(proposal)[0])
            accept = -rng.exponential() < proposed - current
            self._log_steps[j] += gain * (accept - WALK_ACCEPTANCE)
            if accept:
                state, current = proposal, proposed
        return state


@dataclass
class _Position:
    """The coefficients as distances from their nulls, and what is fixed while they move."""

    state: State
    priors: FloatArray
    null: FloatArray
    x: FloatArray
    active: NDArray[np.bool_]
    q: QuadraticLikelihood = field(init=False)
    #: Of the model's own density at ``x``, if the quadratic is not exact.
    evaluation: Evaluation = field(init=False)


class CoefficientSampler:
    """``density`` is None if the quadratic and the kernel's priors are the model's exactly."""

    def __init__(
        self,
        layout: CoefficientLayout,
        likelihood: GaussianLikelihood | LocalLikelihood,
        density: TrueDensity | None,
        hyperparameters: HyperparameterMove | None,
    ) -> None:
        self.layout, self.likelihood, self.density = layout, likelihood, density
        self._hyperparameters = hyperparameters
        groups, own = np.arange(len(layout.groups.log_odds)), np.arange(layout.first, layout.size)
        rows = [(kernel.FLIP, groups), (kernel.REDRAW, own), (kernel.SWAP, groups)]
        tables = [np.column_stack([np.full(len(a), kind), a, a]) for kind, a in rows]
        self._distinct = np.concatenate(tables, dtype=np.intp)

    def start_chain(self, tune: int, rng: np.random.Generator) -> None:
        self._draw, self._tune = 0, tune
        growth = 2 if self.layout.size < 300 else 4
        self._refits = {0} | {int(0.8 * tune / growth**i) for i in range(10)}
        self._repeat(LEAST_MOVES)
        self._window: list[FloatArray] = []
        self._log_run = {collapsed: math.log(len(self._moves)) for collapsed in (False, True)}
        self._log_leap, self._included = 0.0, float(self.layout.first)
        self.layout.start_chain(rng)
        if self._hyperparameters:
            self._hyperparameters.start_chain()

    def update(self, point: State, rng: np.random.Generator) -> State:
        self._rng = rng
        # Nothing adapts after tuning, so the kept draws come from one fixed, exact kernel.
        self._gain = (self._draw + 10) ** -0.5 if self._draw < self._tune else 0.0
        refit = self._draw in self._refits
        state = self.layout.state_of(point)
        if self._hyperparameters:
            state = self._hyperparameters(state, self._rng, self._gain)
        if refit:
            self.layout.fit_proxy_priors(state)
        priors, null = self.layout.priors(state)
        values, active = self.layout.read(state)
        at = _Position(state, priors, null, np.where(active, values - null, 0.0), active)
        if self._draw < self._tune or refit:
            self._adapt(at, refit)
        at.q = q = self.likelihood.quadratic(state)
        if null.any():
            at.q = q._replace(linear=q.linear - q.weight * matrices.times(q.matrix, null))
        self._move(at)
        self._draw += 1
        values = np.where(at.active, at.x + null, self.layout.prior_draw(state))
        return self.layout.point_of(self.layout.written(state, values, at.active))

    def _repeat(self, count: int) -> None:
        self._moves = np.tile(self._distinct, (max(count // len(self._distinct), 1), 1))
        self._swaps = np.flatnonzero(self._moves[:, 0] == kernel.SWAP)

    def _adapt(self, at: _Position, refit: bool) -> None:
        self._included += 0.2 * (at.active.sum() - self._included)
        self._window.append(at.x + at.null)
        if not refit:
            return
        ridge = at.priors[:, PRECISION]
        if isinstance(self.likelihood, LocalLikelihood):
            anchor = np.mean(self._window[len(self._window) // 2 :], axis=0)
            self.likelihood.fit(at.state, anchor, ridge, afresh=self._draw == 0)
        if len(self._window) >= 100 and 2 * len(self._moves) <= MOST_MOVES:
            signs = np.sign(self._window - at.null)[:, self.layout.first :]
            if _largest_autocorrelation(signs) > LARGEST_AUTOCORRELATION:
                self._repeat(2 * len(self._moves))
        self._window.clear()
        q = self.likelihood.quadratic(at.state)
        first, groups = self.layout.first, self.layout.groups
        self._neighbours = matrices.neighbours(q.matrix, ridge / q.weight, first, groups)

    def _move(self, at: _Position) -> None:
        q, passes = at.q, {False: self._shuffled_moves()}
        # The factorisation alone costs (included)³ / 3, so a large model gets it now and then.
        cost = (self._included + 1) ** 2
        if len(q.matrix) > 1 and self._rng.random() * cost**1.5 / 3 < COLLAPSED_BUDGET:
            count = int(max(COLLAPSED_BUDGET / cost, self._included / 3))
            moves = self._shuffled_moves()
            if count < len(moves) and len(self._swaps):  # flips gain most from being collapsed
                moves = moves[(moves[:, 0] == kernel.FLIP) | (self._rng.random(len(moves)) < 0.1)]
            passes[True] = moves[:count]
        if self.density is None:
            for collapsed, moves in passes.items():
                self._sweep(at, moves, collapsed)
            if len(passes.get(True, self._moves)) < len(self._moves):
                self._redraw_together(at)
            return
        at.evaluation = self._evaluate(at, at.x)
        for collapsed, moves in passes.items():
            self._corrected_runs(at, moves, collapsed)
        power = TEMPERING_POWERS[self._draw % len(TEMPERING_POWERS)]
        at.q = QuadraticLikelihood(power * q.linear, q.matrix, power * q.weight)
        self._metropolis_correct(at, passes[False][-3:], collapsed=False)
        at.q = q
        if self.density.differentiable and not self.likelihood.exact:
            self._hamiltonian(at)

    def _redraw_together(self, at: _Position) -> None:
        """Propose all the included coefficients afresh, since too few were redrawn one by one."""
        q, included, ridge = at.q, np.flatnonzero(at.active), at.priors[:, PRECISION]
        factor = matrices.precision_factor(q, ridge, included)
        if factor is None:
            return
        pull = (q.linear + ridge * at.priors[:, LOC])[included]
        centre = linalg.solve_triangular(factor, pull, trans="T", check_finite=False)
        old, new = factor @ at.x[included] - centre, self._rng.normal(size=len(included))
        x = at.x.copy()
        x[included] = linalg.solve_triangular(factor, centre + new, check_finite=False)
        before, after = (kernel.log_target(q, at.priors, each, included) for each in (at.x, x))
        if self._accepts(after - before + (new @ new - old @ old) / 2):
            at.x = x

    def _shuffled_moves(self) -> IntArray:
        """Each move is reversible, and so is a run of them in a uniformly random order."""
        count, close = self._neighbours.shape
        if count:
            groups = self._moves[self._swaps, 1]
            u = self._rng.random(len(groups))
            partners = (count * self._rng.random(len(groups))).astype(np.intp)
            if close:
                ranks = (close * u**2).astype(np.intp)
                partners = np.where(u < 0.9, self._neighbours[groups, ranks], partners)
            self._moves[self._swaps, 2] = partners
        return self._moves[self._rng.permutation(len(self._moves))]

    def _sweep(self, at: _Position, moves: IntArray, collapsed: bool) -> int:
        groups = self.layout.groups
        return kernel.sweep(moves, collapsed, at.q, at.priors, groups, at.x, at.active, self._rng)

    def _corrected_runs(self, at: _Position, moves: IntArray, collapsed: bool) -> None:
        length = max(round(math.exp(self._log_run[collapsed])), 1)
        runs = min(max(len(moves) // length, 1), MAX_RUNS, 2 * len(self._distinct))
        for start in range(0, runs * length, length):
            kept = self._metropolis_correct(at, moves[start : start + length], collapsed)
            log_run = self._log_run[collapsed] + self._gain * (kept - RUN_ACCEPTANCE)
            self._log_run[collapsed] = min(max(log_run, 0), math.log(len(self._moves)))

    def _metropolis_correct(self, at: _Position, moves: IntArray, collapsed: bool) -> bool:
        """Make a run of moves, and keep it by the ratio of the true density to the kernel's."""
        x, active = at.x.copy(), at.active.copy()
        if not self._sweep(at, moves, collapsed):
            return True
        proposed = self._evaluate(at, at.x)
        before = kernel.log_target(at.q, at.priors, x, np.flatnonzero(active))
        after = kernel.log_target(at.q, at.priors, at.x, np.flatnonzero(at.active))
        if self._accepts(proposed.log_density - at.evaluation.log_density - (after - before)):
            at.evaluation = proposed
            return True
        at.x, at.active = x, active
        return False

    def _accepts(self, log_ratio: Any) -> bool:
        return bool(-self._rng.exponential() < log_ratio)

    def _evaluate(self, at: _Position, x: FloatArray) -> Evaluation:
        assert self.density is not None
        return self.density(self.layout.written(at.state, x + at.null, at.active))

    def _hamiltonian(self, at: _Position) -> None:
        """A short trajectory of the included coefficients, which needs no good fit to succeed."""
        included = np.flatnonzero(at.active)
        directions = self._directions(at, included)
        if directions is None:
            return
        leap = math.exp(self._log_leap)
        leaps = min(math.ceil(1.5 / min(leap, 1)), MAX_LEAPFROGS)
        leap *= self._rng.uniform(0.6, 1.2) * (0.1 if self._rng.random() < 0.1 else 1)
        product = np.multiply if directions.ndim == 1 else np.matmul

        def kick(there: Any) -> FloatArray:
            slope = there.likelihood_gradient[included] + there.prior_gradient[included]
            return leap / 2 * product(slope, directions)

        x, end = at.x.copy(), at.evaluation
        momentum: FloatArray = self._rng.standard_normal(size=(directions.shape[-1],))
        start_energy = momentum @ momentum / 2 - end.log_density
        for _ in range(leaps):
            momentum = momentum + kick(end)
            x[included] += leap * product(directions, momentum)
            end = self._evaluate(at, x)
            momentum = momentum + kick(end)
        accept = self._accepts(start_energy - momentum @ momentum / 2 + end.log_density)
        self._log_leap += self._gain * (accept - HMC_ACCEPTANCE)
        if accept:
            at.x = x

    def _directions(self, at: _Position, included: IntArray) -> FloatArray | None:
        """The inverse mass matrix's root, or its diagonal. Joint parameters get no momentum."""
        q, ridge, first = at.q, at.priors[:, PRECISION], self.layout.first
        if len(included) == first:
            return None
        if len(q.matrix) == 1:
            scales = (q.weight * q.matrix[0, included] + ridge[included]) ** -0.5
            return np.where(included >= first, scales, 0.0)
        if self._rng.random() * len(included) ** 3 > COLLAPSED_BUDGET:
            return None
        factor = matrices.precision_factor(q, ridge, included)
        return None if factor is None else linalg.lapack.dtrtri(factor)[0][:, first:]


def _largest_autocorrelation(series: FloatArray) -> float:
    """At lag 1. Columns that hardly vary count for less, since their estimates are noise."""
    centred = series - series.mean(axis=0)
    return ((centred[1:] * centred[:-1]).mean(axis=0) / (centred.var(axis=0) + 0.05)).max()
