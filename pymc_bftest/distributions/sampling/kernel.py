"""Reversible moves on coefficients and their indicators, under a quadratic log likelihood.

Every move is built from one step: a coefficient leaves or joins the null along a line. In a
*collapsed* move the other included coefficients shift with it, by their regression on it. That map
is a shear, so it has no Jacobian, and with normal priors it is the same as integrating them out.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.distributions.sampling.line import LOC, PRECISION, compiled, log_prior, propose
from pymc_bftest.numerics.compiling import kernel
from pymc_bftest.numerics.linalg import back_substitute, extend_cholesky

#: A move is a row (kind, a, b): flip group a, swap groups a and b, or redraw coefficient a.
FLIP, SWAP, REDRAW = range(3)


#: The included coefficients in order, the Cholesky factor of their precision, and a shear's shifts.
type Work = tuple[IntArray, FloatArray, FloatArray]


class QuadraticLikelihood(NamedTuple):
    """The log likelihood ``linear @ x - weight * x @ matrix @ x / 2``.

    A matrix of one row stands for a diagonal.
    """

    linear: FloatArray
    matrix: FloatArray
    weight: float


class Groups(NamedTuple):
    """Which coefficients each indicator covers, and the prior on the indicators."""

    #: Group g covers ``members[starts[g]:starts[g + 1]]``. The identity follows the last group.
    members: IntArray
    starts: IntArray
    log_odds: FloatArray
    #: Each group's row of ``log_by_size``, whose columns count that row's included groups.
    family: IntArray
    log_by_size: FloatArray


@compiled
def _entry(matrix: FloatArray, i: int, j: int) -> float:
    if len(matrix) == 1:
        return matrix[0, i] if i == j else 0.0
    return matrix[i, j]


@compiled
def _log_normal_prior(priors: FloatArray, j: int, t: float) -> float:
    """The normal approximation to coefficient j's prior, up to a constant."""
    return -priors[j, PRECISION] * (t - priors[j, LOC]) ** 2 / 2


@compiled
def _log_prior_ratio(priors: FloatArray, x: FloatArray, order: IntArray, k: int) -> float:
    """Of the true priors of the first k of ``order``, over their normal approximations."""
    total = 0.0
    for i in range(k):
        j = order[i]
        total += log_prior(priors, j, x[j]) - _log_normal_prior(priors, j, x[j])
    return total


@kernel
def _extend(q: QuadraticLikelihood, priors: FloatArray, work: Work, k: int) -> float:
    """Write row k of the Cholesky factor; return the curvature that the others leave to it."""
    order, factor, _ = work
    j = order[k]
    for i in range(k + 1):
        factor[k, i] = q.weight * _entry(q.matrix, j, order[i])
    curvature = max(extend_cholesky(factor, k), 0.0)
    factor[k, k] = math.sqrt(curvature + priors[j, PRECISION]) + 1e-150
    return curvature


@kernel
def _shear(q: QuadraticLikelihood, priors: FloatArray, work: Work, k: int) -> float:
    """Write how the first k follow coefficient ``order[k]``; return the slope along that line."""
    order, factor, shift = work
    for i in range(k):
        shift[i] = -factor[k, i]
    back_substitute(factor, shift, k)
    slope = q.linear[order[k]]
    for row in range(k):
        i = order[row]
        slope += shift[row] * (q.linear[i] + priors[i, PRECISION] * priors[i, LOC])
    return slope


@compiled
def _drop(j: int, place: IntArray, work: Work, k: int, collapsed: bool) -> None:
    """Take ``j`` out of the first k of ``order``, and out of the factor if there is one."""
    gap, (order, factor, _) = place[j], work
    if not collapsed:
        order[gap] = order[k - 1]
        place[order[gap]] = gap
        return
    for row in range(gap, k - 1):
        order[row] = order[row + 1]
        place[order[row]] = row
        for column in range(row + 2):
            factor[row, column] = factor[row + 1, column]
    for column in range(gap, k - 1):  # rotations restore the triangle
        radius = math.hypot(factor[column, column], factor[column, column + 1])
        cos, sin = factor[column, column] / radius, factor[column, column + 1] / radius
        for row in range(column, k - 1):
            first, second = factor[row, column], factor[row, column + 1]
            factor[row, column] = cos * first + sin * second
            factor[row, column + 1] = cos * second - sin * first


@compiled
def _birth_or_death(
    j: int,
    k: int,
    t: float,
    collapsed: bool,
    q: QuadraticLikelihood,
    priors: FloatArray,
    x: FloatArray,
    work: Work,
    rng: Any,
) -> float:
    """Move ``j`` from ``t`` to the null, or if ``t`` is NaN from the null to a new value.

    The first k of ``order`` are the other included coefficients. Returns the move's log weight.
    """
    order, _, shift = work
    order[k] = j
    if collapsed:
        curvature = _extend(q, priors, work, k)
        slope = _shear(q, priors, work, k)
    else:
        curvature, slope = q.weight * _entry(q.matrix, j, j), q.linear[j]
        for i in range(k if len(q.matrix) > 1 else 0):
            slope -= q.weight * q.matrix[j, order[i]] * x[order[i]]
    sign = 1.0 if math.isnan(t) else -1.0
    t, log_proposal = propose(priors, j, slope, curvature, t, rng)
    for i in range(k if collapsed else 0):
        x[order[i]] += sign * t * shift[i]
    x[j] = t if sign > 0 else 0.0
    prior = _log_normal_prior(priors, j, t) if collapsed else log_prior(priors, j, t)
    return sign * (t * (slope - curvature * t / 2) + prior - log_proposal)


@compiled
def _plan(
    kind: int, a: int, b: int, groups: Groups, active: NDArray[np.bool_], sizes: IntArray
) -> tuple[int, int, float]:
    """The group that leaves, the one that joins (-1 for none), and the log prior ratio."""
    if kind == REDRAW:
        alone = len(groups.log_odds) + a if active[a] else -1
        return alone, alone, 0.0
    a_in = active[groups.members[groups.starts[a]]]
    if kind == SWAP and a_in == active[groups.members[groups.starts[b]]]:
        return -1, -1, 0.0
    other = b if kind == SWAP else -1
    leaving, joining = (a, other) if a_in else (other, a)
    log_ratio = 0.0
    within_family = kind == SWAP and groups.family[a] == groups.family[b]
    for group, change in ((leaving, -1), (joining, 1)):
        if group >= 0:
            log_ratio += change * groups.log_odds[group]
            row = groups.family[group]
            if not within_family:
                log_ratio += groups.log_by_size[row, sizes[row] + change]
                log_ratio -= groups.log_by_size[row, sizes[row]]
    return leaving, joining, log_ratio


@compiled
def sweep(
    moves: IntArray,
    collapsed: bool,
    q: QuadraticLikelihood,
    priors: FloatArray,
    groups: Groups,
    x: FloatArray,
    active: NDArray[np.bool_],
    rng: Any,
) -> int:
    """Try each move in turn, changing ``x`` and ``active`` in place. Returns how many succeeded."""
    m = len(x)
    order, place, kept = np.empty(m, np.intp), np.empty(m, np.intp), np.empty(m, np.intp)
    saved, factor = np.empty(m), np.empty((m, m) if collapsed else (0, 0))
    work = order, factor, np.empty(m)
    sizes = np.zeros(len(groups.log_by_size), np.intp)
    members, starts = groups.members, groups.starts
    for g in range(len(groups.log_odds)):
        sizes[groups.family[g]] += active[members[starts[g]]]
    k = np.intp(0)
    for j in range(m):
        if active[j]:
            order[k], place[j] = j, k
            if collapsed:
                _extend(q, priors, work, k)
            k += 1

    accepted = 0
    rest = _log_prior_ratio(priors, x, order, k) if collapsed else 0.0
    for move in range(len(moves)):
        kind = moves[move, 0]
        out, into, log_ratio = _plan(kind, moves[move, 1], moves[move, 2], groups, active, sizes)
        if (out < 0 and into < 0) or not log_ratio > -math.inf:
            continue
        out_start, out_stop = (starts[out], starts[out + 1]) if out >= 0 else (0, 0)
        into_start, into_stop = (starts[into], starts[into + 1]) if into >= 0 else (0, 0)
        n_kept = k if collapsed else out_stop - out_start
        for i in range(n_kept):
            kept[i] = order[i] if collapsed else members[out_start + i]
            saved[i] = x[kept[i]]

        for i in range(out_stop - 1, out_start - 1, -1):
            j = members[i]
            _drop(j, place, work, k, collapsed)
            k -= 1
            log_ratio += _birth_or_death(j, k, x[j], collapsed, q, priors, x, work, rng)
        for i in range(into_start, into_stop):
            j = members[i]
            log_ratio += _birth_or_death(j, k, math.nan, collapsed, q, priors, x, work, rng)
            place[j] = k
            k += 1
        new_rest = _log_prior_ratio(priors, x, order, k) if collapsed else 0.0
        log_ratio += new_rest - rest

        # Barker's rule makes a flip a Gibbs step; under Metropolis's, even odds would alternate.
        u = rng.random()
        if math.log(u / (1 - u) if kind == FLIP else u) < log_ratio:
            accepted, rest = accepted + 1, new_rest
            for i in range(out_start, out_stop):
                active[members[i]] = False
            for i in range(into_start, into_stop):
                active[members[i]] = True
            if kind != REDRAW and out >= 0:
                sizes[groups.family[out]] -= 1
            if kind != REDRAW and into >= 0:
                sizes[groups.family[into]] += 1
            continue
        k -= into_stop - into_start
        for i in range(into_start, into_stop):
            x[members[i]] = 0.0
        for i in range(n_kept):
            x[kept[i]] = saved[i]
        for i in range(out_start, out_stop):
            order[k], place[members[i]] = members[i], k
            if collapsed:
                _extend(q, priors, work, k)
            k += 1
    return accepted


@compiled
def log_target(
    q: QuadraticLikelihood, priors: FloatArray, x: FloatArray, included: IntArray
) -> float:
    """The density that `sweep` keeps, without the indicators' prior."""
    total = 0.0
    for j in included:
        pull = q.matrix[0, j] * x[j] if len(q.matrix) == 1 else 0.0
        for i in range(len(included) if len(q.matrix) > 1 else 0):
            pull += q.matrix[j, included[i]] * x[included[i]]
        total += x[j] * (q.linear[j] - q.weight * pull / 2) + log_prior(priors, j, x[j])
    return total
