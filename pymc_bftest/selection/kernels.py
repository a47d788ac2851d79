"""Compiled loops over the subsets of a least-squares problem.

They take a Gram matrix whose last row and column belong to the outcome, scaled so that the last
diagonal entry is the share of variance left unexplained, ``rss``.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.compiling import inlined, kernel

#: A smaller unexplained share is rounding error.
LEAST_RSS = 1e-13
#: Coefficients in each polynomial piece of a table.
TABLE_ORDER = 10
#: Keeps improbable terms coming in now and then, so that those that only work in pairs are found.
EXPLORATION = 2.0


class Rule(NamedTuple):
    """The log Bayes factor of a model with k candidate columns, from its least-squares fit.

    ``base[k] - power[k] log(rss + lift) - slope rss - log det / 2``, where the determinant counts
    only if ``ridged``. A mixture of g-priors adds ``table[k, piece, 0]``, a polynomial in
    ``log1p(-stretch log rss)``, and has its shrinkage in ``table[k, piece, 1]``.

    A stand-in for a moment prior adds ``order`` times the sum over the candidate columns of
    log(b² / σ² + order v), with b a coefficient and v its unit variance. Only `jump` reads it.
    """

    base: FloatArray
    power: FloatArray
    lift: float = 0.0
    slope: float = 0.0
    ridged: bool = False
    least_pivot: float = 0.0
    shrinkage: float = 1.0
    order: float = 0.0
    stretch: float = 0.0
    pieces_per_unit: FloatArray = np.empty(0)
    table: FloatArray = np.empty((0, 0, 2, TABLE_ORDER))


@inlined
def _score(rule: Rule, k: int, rss: float, log_det: float) -> tuple[float, float]:
    """Log Bayes factor and shrinkage. NaN asks for a longer table."""
    rss = min(max(rss, LEAST_RSS), 1.0)
    log_rss = math.log(rss + rule.lift)
    value = rule.base[k] - rule.power[k] * log_rss - rule.slope * rss - 0.5 * log_det
    if rule.stretch == 0.0 or value == -np.inf:
        return value, rule.shrinkage
    if k >= len(rule.table):
        return np.nan, np.nan
    place = math.log(1.0 - rule.stretch * log_rss) * rule.pieces_per_unit[k]
    piece = min(int(place), rule.table.shape[1] - 1)
    x = 2.0 * (place - piece) - 1.0
    rest = shrinkage = 0.0
    for i in range(TABLE_ORDER):
        rest = rest * x + rule.table[k, piece, 0, i]
        shrinkage = shrinkage * x + rule.table[k, piece, 1, i]
    return value + rest, shrinkage


@kernel
def score_all(
    rule: Rule, k: IntArray, rss: FloatArray, log_det: FloatArray, out: FloatArray
) -> None:
    for i in range(len(out)):
        out[i] = _score(rule, k[i], rss[i], log_det[i])[0]


@inlined
def _eliminate(
    stack: FloatArray, level: int, first: int, last: int, end: int, least: float, ridged: bool
) -> float:
    """Regress columns ``first:last`` out of the upper triangle: log det, or NaN if singular."""
    log_det = 0.0
    for c in range(first, last):
        pivot = stack[level, c, c]
        if not pivot > least:
            return np.nan
        if ridged:
            log_det += math.log(pivot)
        for i in range(c + 1, end):
            factor = stack[level, c, i] / pivot
            for j in range(i, end):
                stack[level, i, j] -= factor * stack[level, c, j]
    return log_det


@kernel
def walk_subsets(
    stack: FloatArray,
    starts: IntArray,
    needs: IntArray,
    log_odds: FloatArray,
    log_prior: FloatArray,
    rule: Rule,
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
    p, q = len(starts) - 1, starts[-1]
    level = term = mask = k = count = 0
    unit = -1e300
    arrived = True
    while True:
        if arrived:
            arrived = False
            if mask & required == required:
                score, shrinkage = _score(rule, k, stack[level, q, q], sums[level, q + 1])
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
                log_det = _eliminate(
                    stack, level + 1, first, last, q + 1, rule.least_pivot, rule.ridged
                )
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
def _sweep(gram: FloatArray, c: int, row: FloatArray) -> None:
    """Move column c into the regression, or out of it. Columns that are in have negative pivots."""
    size, pivot = len(gram), gram[c, c]
    for j in range(size):
        row[j] = gram[c, j]
    for i in range(size):
        factor = row[i] / pivot
        for j in range(size):
            gram[i, j] -= factor * row[j]
    for j in range(size):
        gram[c, j] = gram[j, c] = row[j] / abs(pivot)
    gram[c, c] = -1.0 / pivot


@inlined
def _after_flip(
    gram: FloatArray, first: int, last: int, sign: int, rule: Rule, block: FloatArray
) -> tuple[float, float]:
    """rss and the change in log det if a term came in (sign 1) or left (sign -1)."""
    q, width = len(gram) - 1, last - first
    for i in range(width):
        block[0, i, width] = sign * gram[first + i, q]
        for j in range(i, width):
            block[0, i, j] = sign * gram[first + i, first + j]
    block[0, width, width] = sign * gram[q, q]
    least = rule.least_pivot if sign > 0 else 0.0
    log_det = _eliminate(block, 0, 0, width, width + 1, least, rule.ridged)
    return sign * block[0, width, width], log_det


@inlined
def _precision(rule: Rule, k: int, rss: float) -> float:
    """The estimate of 1/σ²."""
    return 2.0 * (rule.power[k] / (max(rss, LEAST_RSS) + rule.lift) + rule.slope)


@inlined
def _tilt(gram: FloatArray, k: int, rule: Rule) -> float:
    """What the stand-in for a moment prior adds to the score."""
    q, total = len(gram) - 1, 0.0
    precision = _precision(rule, k, gram[q, q])
    for c in range(q):
        if gram[c, c] < 0:
            total += math.log(gram[q, c] ** 2 * precision - rule.order * gram[c, c])
    return rule.order * total


@inlined
def _tilt_changes(gram: FloatArray, k: int, rule: Rule, work: FloatArray) -> None:
    """For each column, the factor by which flipping it changes the product in `_tilt`."""
    q = len(gram) - 1
    factor, inverse, slope, precision = work[4], work[5], work[6], work[7]
    now = _precision(rule, k, gram[q, q])
    for j in range(q):
        inverse[j] = 1.0 / gram[j, j]
        slope[j] = gram[q, j] * inverse[j]
        entering = gram[j, j] > 0
        precision[j] = _precision(rule, k + 2 * entering - 1, gram[q, q] - gram[q, j] * slope[j])
        factor[j] = slope[j] ** 2 * precision[j] + rule.order * inverse[j] if entering else 1.0
    for c in range(q):
        if gram[c, c] < 0:
            mean, variance, own = gram[q, c], -gram[c, c], factor[c]
            scale = 1.0 / (mean**2 * now + rule.order * variance)
            for j in range(q):
                moved, widened = (
                    mean - gram[c, j] * slope[j],
                    variance + gram[c, j] ** 2 * inverse[j],
                )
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
    rule: Rule,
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
    row, change, rate, held = work[0], work[1], work[2], work[3]
    size = k = taken = jumps = 0
    log_det = log_odds = clock = 0.0
    scores[snapshots] = -np.inf
    entering = 0
    while True:
        # The first moves build the starting model; the rest are drawn.
        while entering < p and not inside[entering]:
            entering += 1
        if entering < p:
            term, sign = entering, 1
            entering += 1
        else:
            here, shrinkage = _score(rule, k, gram[q, q], log_det)
            here += log_prior[size]
            top = tilt = 0.0
            if rule.order:
                tilt = _tilt(gram, k, rule)
                _tilt_changes(gram, k, rule, work)
            for j in range(p):
                change[j] = -np.inf
                if held[j]:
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
                there = _score(rule, k + sign * (last - first), rss, log_det + gain)[0]
                if math.isnan(there):
                    return -1
                there += log_prior[size + sign] + sign * (settings[0, j] + settings[1, j])
                if rule.order and last - first == 1:
                    there += rule.order * math.log(work[4, first])
                elif rule.order:  # a wide term is tried, and then put back
                    for step in range(2 * (last - first)):
                        _sweep(gram, first + step % (last - first), row)
                        if step == last - first - 1:
                            there += _tilt(gram, k + sign * (last - first), rule) - tilt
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
            here += log_odds + tilt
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
            _sweep(gram, c, row)
        size, k = size + sign, k + sign * (starts[term + 1] - starts[term])
        log_odds += sign * settings[0, term]
        # Heredity holds a term while it lacks a parent or has a child.
        for j in range(len(needs)):
            held[j] += sign * (int(needs[term, j]) - int(needs[j, term]))
