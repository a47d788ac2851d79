"""PyMC's ``DifferentialEquation``, solved for a whole batch by Dormand and Prince's method.

Each point has its own step size, so its solution does not depend on the others. The gradient runs
backwards through the same steps, so its cost does not grow with the number of parameters.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model.batched.program import (
    Program,
    Traced,
    batch_size,
    placeholder,
    with_batch_axis,
)
from pymc_bftest.model.compat import solved_by_pymc
from pymc_bftest.numerics.machine import chunks

#: The error allowed in one step. PyMC's solver allows 1.5e-8 of each kind.
RTOL, ATOL = 1e-8, 1e-10
#: How far either solver may end from the exact solution, as a share of it.
SOLVER_ERROR = 1e-7
#: A point that needs more steps than this, beyond one for each time, is taken to be stiff.
MOST_STEPS = 600
#: The point at which the cost is counted may be an easy one, so it gets at least this many steps.
USUAL_STEPS = 60
#: NumPy calls in one step, and its work for each state, besides those of the derivative.
CALLS_PER_STEP, WORK_PER_STATE = 60, 30
#: States of all the points that are solved together. The gradient keeps them for every step.
STATES_AT_ONCE = 8192

#: Row i weights the derivatives that give the states of stage i. The last stage ends the step.
_ROWS: list[list[float]] = [
    [],
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
_STAGES = len(_ROWS) - 1
_WEIGHTS = np.array([row + [0] * (_STAGES - len(row)) for row in _ROWS])
_SHARES = _WEIGHTS.sum(axis=1)
#: The difference between the rules of the fifth and the fourth order.
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])


class PathGradient(Op):
    """From the initial states, theta and a gradient in the path: the gradient in the first two."""

    __props__ = ("equation",)

    def __init__(self, equation: Op) -> None:
        self.equation = equation

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.tensordot(inputs[2], solved_by_pymc(self.equation, *inputs[:2])[1])


@dataclass(frozen=True)
class _Step:
    """For the points that are still going. ``h`` is zero where the step was rejected."""

    points: IntArray
    y: FloatArray
    t: FloatArray
    h: FloatArray
    #: Whether each has come to one of the times, which that is, and the states there.
    arrived: Any
    due: IntArray
    new: FloatArray
    going: Any


class Solver:
    def __init__(self, op: Any, trace: Callable[..., list[Any]]) -> None:
        self._op, self._times = op, np.array(op.times, dtype=float)
        self._steps = USUAL_STEPS
        y, t, theta = pt.vector(shape=(op.n_states,)), pt.scalar(), pt.vector(shape=(op.n_theta,))
        written = op.func(y, t, theta)
        slope = pt.atleast_1d(written) if isinstance(written, Variable) else pt.stack(written)
        weight = y.type()
        pulled = grad((slope * weight).sum(), [y, theta], disconnected_inputs="ignore")
        given = {v: placeholder(np.ones(v.type.shape)) for v in (y, t, theta, weight)}
        inputs, outputs = list(given.values()), trace([slope, *pulled], given)
        self._slope = Program(inputs[:3], [with_batch_axis(outputs[0])])
        self._pullback = Program(inputs, list(map(with_batch_axis, outputs[1:])))

    @staticmethod
    def covers(op: Any) -> bool:
        return bool((np.diff([op.t0, *op.times]) >= 0).all())

    def path(self, start: Any, theta: Any) -> Traced:
        """NaN from where the solution blows up."""
        result = self._traced(self._path, [self._slope], start, theta)
        result.kind = "ODE"
        return result

    def gradient(self, *inputs: Any) -> Traced:
        """The output of `PathGradient`."""
        return self._traced(self._gradient, [self._slope, self._slope, self._pullback], *inputs)

    def _traced(self, function: Callable[..., Any], passes: list[Program], *inputs: Any) -> Traced:
        def run(*arrays: FloatArray) -> FloatArray:
            size = batch_size(arrays)
            filled = [np.broadcast_to(array, (*array.shape[:-1], size)) for array in arrays]
            parts = chunks(size, self._op.n_states, STATES_AT_ONCE)
            return np.concatenate([function(*(a[..., part] for a in filled)) for part in parts], -1)

        result = Traced(run, *map(with_batch_axis, inputs))
        steps, own = self._steps, WORK_PER_STATE * (self._op.n_states + 1)  # counts the example's
        result.cost = steps * sum(_STAGES * program.cost + own for program in passes)
        result.calls = steps * sum(_STAGES * each.calls + CALLS_PER_STEP for each in passes)
        return result

    def _path(self, start: FloatArray, theta: FloatArray) -> FloatArray:
        path = np.full((len(self._times), *start.shape), np.nan)
        for step in self._march(start, theta):
            path[step.due[step.arrived], :, step.points[step.arrived]] = step.new.T[step.arrived]
        # PyMC's solver has a method for stiff systems.
        for point in step.points[step.going]:
            with suppress(Exception):
                path[..., point] = solved_by_pymc(self._op, start[:, point], theta[:, point])[0]
        return path

    def _gradient(self, start: FloatArray, theta: FloatArray, weights: FloatArray) -> FloatArray:
        steps = list(self._march(start, theta))
        result = np.zeros((len(start) + len(theta), start.shape[1]))
        for step in reversed(steps):
            in_y, in_theta = np.split(both := result.take(step.points, axis=1), [len(start)])
            in_y.T[step.arrived] += weights[step.due[step.arrived], :, step.points[step.arrived]]
            own = theta.take(step.points, axis=1)
            first = self._slope(step.y, step.t, own)[0]
            states, _ = self._stages(step.y, step.t, own, first, step.h, _STAGES)
            in_stages = np.zeros((len(_WEIGHTS), *in_y.shape))
            in_stages[-1], rows = in_y, in_stages.reshape(len(_WEIGHTS), -1)
            for i in reversed(range(_STAGES)):
                in_slope = step.h * (_WEIGHTS[:, i] @ rows).reshape(in_y.shape)
                in_stages[i], more = self._pullback(
                    states[i], step.t + _SHARES[i] * step.h, own, in_slope
                )
                in_theta += more
            in_y[...] = in_stages.sum(axis=0)
            result[:, step.points] = both
        for point in steps[-1].points[steps[-1].going]:
            result[:, point] = np.nan
            with suppress(Exception):
                _, sensitivities = solved_by_pymc(self._op, start[:, point], theta[:, point])
                result[:, point] = np.tensordot(weights[..., point], sensitivities)
        return result

    def _march(self, y: FloatArray, theta: FloatArray) -> Iterator[_Step]:
        """A point that is still going after the last step is stiff."""
        times, t0, size = self._times, float(self._op.t0), y.shape[1]
        points, due = np.arange(size), np.zeros(size, dtype=int)
        t, h = np.full(size, t0), np.full(size, (times[-1] - t0) / 1000)
        slope = self._slope(y, t, theta)[0]
        for count in range(MOST_STEPS + len(times)):
            self._steps = max(self._steps, count)
            left = times[due] - t
            tried = np.minimum(h, left)
            states, slopes = self._stages(y, t, theta, slope, tried, len(_WEIGHTS))
            allowed = ATOL + RTOL * np.maximum(np.abs(y), np.abs(states[-1]))
            error = tried * np.max(np.abs(np.tensordot(_ERROR, slopes, 1)) / allowed, axis=0)
            accepted = error <= 1
            arrived, taken = accepted & (tried == left), accepted * tried
            new, slope = np.where(accepted, states[-1], y), np.where(accepted, slopes[-1], slope)
            later = np.where(arrived, times[due], t + taken)
            proposed = tried * np.fmin(np.fmax(0.9 * error**-0.2, 0.2), 5)
            # A step that was cut short to meet a time says little about the next one.
            h = np.where(arrived, np.maximum(h, proposed), proposed)
            going = (due + arrived < len(times)) & (later + h > later) & np.isfinite(slope).all(0)
            yield _Step(points, y, t, taken, arrived, due, new, going)
            y, t, due = new, later, due + arrived
            if not going.any():
                return
            if not going.all():
                points, due, t, h = points[going], due[going], t[going], h[going]
                y, slope, theta = (array.compress(going, axis=1) for array in (y, slope, theta))

    def _stages(
        self, y: FloatArray, t: Any, theta: Any, first: FloatArray, h: Any, count: int
    ) -> tuple[list[FloatArray], FloatArray]:
        """The states of the first ``count`` stages, and the derivatives there."""
        states, slopes = [y], np.empty((count, *y.shape))
        slopes[0], rows = first, slopes.reshape(count, -1)
        for i in range(1, count):
            states.append(y + h * (_WEIGHTS[i, :i] @ rows[:i]).reshape(y.shape))
            slopes[i] = self._slope(states[i], t + _SHARES[i] * h, theta)[0]
        return states, slopes
