"""Compiled loops over the subsets of a least-squares problem.

They take a Gram matrix whose last row and column belong to the outcome, scaled so that the last
diagonal entry is the share of variance left unexplained, ``rss``.
"""

import math

import numpy as np
from numpy.typing import NDArray

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.compiling import inlined, kernel
from pymc_bftest.numerics.linalg import eliminate, sweep_operator
from pymc_bftest.selection.marginals.least_squares import (
    ScoreRule,
    noise_precision,
    score_fit,
)

#: Keeps improbable terms coming in now and then, so that those that only work in pairs are found.
EXPLORATION = 2.0


@kernel
def walk_subsets(
    stack: FloatArray,
    starts: IntArray,
    needs: IntArray,
    log_odds: FloatArray,
    log_prior: FloatArray,
    rule: ScoreRule,
    required: int,
    barred: int,
    path: IntArray,
    sums: FloatArray,
    masks: IntArray,
    scores: FloatArray,
) -> tuple[int, float]:
    """Score every subset that has the ``required`` bits and no ``barred`` bit, depth first.

    ``stack[0]`` holds the Gram matrix. Fills ``masks`` and ``scores``, and returns their number and
    the log unit of ``sums[0]``, which ends as the weighted sum of the coefficients and, at index q,
    of the shrinkage. Back substitution is linear, so it is done once for each subtree's sum, and a
    model costs O(1) on average.
    """
    p, q, least = len(starts) - 1, starts[-1], rule.least_pivot
    level = term = mask = k = count = 0
    unit = -1e300
    arrived = True
    while True:
        if arrived:
            arrived = False
            if mask & required == required:
                score, shrinkage = score_fit(rule, k, stack[level, q, q], sums[level, q + 1])
                score += log_prior[level] + sums[level, q + 2]
                if score > unit + 200.0:
                    for above in range(level):
                        for c in range(q + 1):
                            sums[above, c] *= math.exp(unit - score)
                    unit = score
                if score > unit - 600.0:
                    sums[level, q] = shrinkage * math.exp(score - unit)
                masks[count], scores[count] = mask, score
                count += 1
        passed_a_required = required & ~mask & ((1 << term) - 1)
        if term < p and level + 1 < len(log_prior) and not passed_a_required:
            if not ((barred >> term) & 1 or needs[term] & ~mask):
                first, last = starts[term], starts[term + 1]
                for i in range(first, q + 1):
                    sums[level + 1, i] = 0.0
                    for j in range(i, q + 1):
                        stack[level + 1, i, j] = stack[level, i, j]
                log_det = eliminate(stack, level + 1, first, last, q + 1, least, rule.ridged)
                if not math.isnan(log_det):
                    sums[level + 1, q + 1] = sums[level, q + 1] + log_det
                    sums[level + 1, q + 2] = sums[level, q + 2] + log_odds[term]
                    path[level] = term
                    level, mask, k, arrived = level + 1, mask | 1 << term, k + last - first, True
            term += 1
        elif level == 0:
            return count, unit
        else:
            term = path[level - 1]
            first, last = starts[term], starts[term + 1]
            for c in range(last - 1, first - 1, -1):
                left = stack[level, c, q] * sums[level, q]
                for j in range(c + 1, q):
                    left -= stack[level, c, j] * sums[level, j]
                sums[level, c] = left / stack[level, c, c]
            for c in range(first, q + 1):
                sums[level - 1, c] += sums[level, c]
            level, mask, k, term = level - 1, mask ^ 1 << term, k - last + first, term + 1


@inlined
def _after_flip(
    gram: FloatArray, first: int, last: int, sign: int, rule: ScoreRule, block: FloatArray
) -> tuple[float, float]:
    """rss and the change in log det if a term came in (sign 1) or left (sign -1)."""
    q, width = len(gram) - 1, last - first
    for i in range(width):
        block[0, i, width] = sign * gram[first + i, q]
        for j in range(i, width):
            block[0, i, j] = sign * gram[first + i, first + j]
    block[0, width, width] = sign * gram[q, q]
    least = rule.least_pivot if sign > 0 else 0.0
    log_det = eliminate(block, 0, 0, width, width + 1, least, rule.ridged)
    return sign * block[0, width, width], log_det


@inlined
def _moment_term(gram: FloatArray, k: int, rule: ScoreRule) -> float:
    """What the surrogate for a moment prior adds to the score."""
    q, total = len(gram) - 1, 0.0
    precision = noise_precision(rule, k, gram[q, q])
    for c in range(q):
        if gram[c, c] < 0:
            total += math.log(gram[q, c] ** 2 * precision - rule.order * gram[c, c])
    return rule.order * total


@inlined
def _moment_factors(gram: FloatArray, k: int, rule: ScoreRule, work: FloatArray) -> None:
    """For each column, the factor by which flipping it changes the product in `_moment_term`."""
    q = len(gram) - 1
    factor, inverse, slope, precision = work[4], work[5], work[6], work[7]
    now = noise_precision(rule, k, gram[q, q])
    for j in range(q):
        inverse[j] = 1.0 / gram[j, j]
        slope[j] = gram[q, j] * inverse[j]
        entering = gram[j, j] > 0
        rss = gram[q, q] - gram[q, j] * slope[j]
        precision[j] = noise_precision(rule, k + 2 * entering - 1, rss)
        factor[j] = slope[j] ** 2 * precision[j] + rule.order * inverse[j] if entering else 1.0
    for c in range(q):
        if gram[c, c] < 0:
            mean, variance, own = gram[q, c], -gram[c, c], factor[c]
            scale = 1.0 / (mean**2 * now + rule.order * variance)
            for j in range(q):
                moved = mean - gram[c, j] * slope[j]
                widened = variance + gram[c, j] ** 2 * inverse[j]
                factor[j] *= (moved**2 * precision[j] + rule.order * widened) * scale
            factor[c] = own * scale


@kernel
def jump(
    gram: FloatArray,
    starts: IntArray,
    needs: NDArray[np.bool_],
    inside: NDArray[np.bool_],
    settings: FloatArray,
    log_prior: FloatArray,
    rule: ScoreRule,
    horizon: float,
    rng: np.random.Generator,
    block: FloatArray,
    work: FloatArray,
    sums: FloatArray,
    states: NDArray[np.bool_],
    scores: FloatArray,
) -> int:
    """Weighted tempered Gibbs, as a process in continuous time, from ``inside`` up to ``horizon``.

    A member leaves at rate 1 and an outsider enters at a rate equal to its conditional odds.
    ``settings`` has rows of log prior odds, a boost to them, and a factor on both rates. ``sums``
    receives time integrals: of each term's conditional probability of being in and out, of its
    being in, and of each coefficient. ``states`` and ``scores`` receive evenly spaced snapshots,
    then the best model seen. Returns the number of jumps, or -1 to ask for a longer table.
    """
    p, q, snapshots = len(inside), len(gram) - 1, len(scores) - 1
    row, change, rate, blocked = work[0], work[1], work[2], work[3]
    size = k = taken = jumps = entering = 0
    log_det = log_odds = clock = 0.0
    scores[snapshots] = -np.inf
    while True:
        # The first moves build the starting model; the rest are drawn.
        while entering < p and not inside[entering]:
            entering += 1
        if entering < p:
            term, sign = entering, 1
            entering += 1
        else:
            here, shrinkage = score_fit(rule, k, gram[q, q], log_det)
            here += log_prior[size]
            top = moment = 0.0
            if rule.order:
                moment = _moment_term(gram, k, rule)
                _moment_factors(gram, k, rule, work)
            for j in range(p):
                change[j] = -np.inf
                if blocked[j]:
                    continue
                first, last, sign = starts[j], starts[j + 1], 1 - 2 * inside[j]
                if last - first > 1:
                    rss, gain = _after_flip(gram, first, last, sign, rule, block)
                    if math.isnan(gain):
                        continue
                else:
                    pivot = gram[first, first]
                    if sign > 0 and not pivot > rule.least_pivot:
                        continue
                    rss = gram[q, q] - gram[q, first] ** 2 / pivot
                    gain = math.log(abs(pivot)) if rule.ridged else 0.0
                there = score_fit(rule, k + sign * (last - first), rss, log_det + gain)[0]
                if math.isnan(there):
                    return -1
                there += log_prior[size + sign] + sign * (settings[0, j] + settings[1, j])
                if rule.order and last - first == 1:
                    there += rule.order * math.log(work[4, first])
                elif rule.order:  # a wide term is tried, and then put back
                    for step in range(2 * (last - first)):
                        sweep_operator(gram, first + step % (last - first), row)
                        if step == last - first - 1:
                            there += _moment_term(gram, k + sign * (last - first), rule) - moment
                change[j] = there - here
                top = max(top, change[j])

            # Rates are in units of exp(top), which may be far beyond what a float can hold.
            one, total, rare = math.exp(-top), 0.0, EXPLORATION / max(p, 20)
            for j in range(p):
                allowed = change[j] > -np.inf
                ratio = change[j] = math.exp(max(change[j] - top, -600.0)) * allowed
                speed = one + rare * ratio if inside[j] else ratio + rare * one
                rate[j] = speed * settings[2, j] * allowed
                total += rate[j]
            wait = -math.log(1.0 - rng.random()) * one / total if total > 0 else np.inf
            stay = min(wait, horizon - clock)
            if stay > 1e-200:
                for j in range(p):
                    share = stay / (one + change[j])
                    sums[0, j] += share * (one if inside[j] else change[j])
                    sums[1, j] += share * (change[j] if inside[j] else one)
                    if inside[j]:
                        sums[2, j] += stay
                        for c in range(starts[j], starts[j + 1]):
                            sums[3, c] += stay * shrinkage * gram[q, c]
                sums[3, q] += stay * shrinkage
            clock += wait
            here += log_odds + moment
            if here > scores[snapshots]:
                scores[snapshots] = here
                for j in range(p):
                    states[snapshots, j] = inside[j]
            while taken < snapshots and (taken + 1) * horizon <= clock * snapshots:
                scores[taken] = here
                for j in range(p):
                    states[taken, j] = inside[j]
                taken += 1
            if taken == snapshots:
                return jumps

            left, term = rng.random() * total, 0
            for j in range(p):
                if rate[j] > 0:
                    term, left = j, left - rate[j]
                    if left < 0:
                        break
            sign = 1 - 2 * inside[term]
            inside[term] = sign > 0
            jumps += 1

        for c in range(starts[term], starts[term + 1]):
            if rule.ridged:
                log_det += math.log(abs(gram[c, c]))
            sweep_operator(gram, c, row)
        size, k = size + sign, k + sign * (starts[term + 1] - starts[term])
        log_odds += sign * settings[0, term]
        # Heredity blocks a term while it lacks a parent or has a child.
        for j in range(len(needs)):
            blocked[j] += sign * (int(needs[term, j]) - int(needs[j, term]))
