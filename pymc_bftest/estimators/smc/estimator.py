"""The sum of the integrals over a density's basins."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators.estimate import Estimate, Source, combined_errors
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.smc.annealing import Annealer
from pymc_bftest.estimators.smc.basins import LEAST_SIDE, MOST_BASINS, Basin, restricted, split
from pymc_bftest.estimators.smc.pilot import Pilot, Tuner
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.weights import WeightedSample
from pymc_bftest.results.checks import Check
from pymc_bftest.results.numbers import counted

#: A basin whose pilot run gives it less than this share is left out. Pilots err by a few nats.
LEAST_SHARE = 1e-6
#: Under this share, a rough proposal will do.
LEAST_REFITTED_SHARE = 0.01
#: The most mass that may lie in basins that one chain alone has found.
LARGEST_LUCKY_SHARE = 0.2
TOO_MANY_MODES = "Raise effort, or narrow the priors of the parameters that cause them."


def sequential_monte_carlo(integrand: Integrand) -> Estimate:
    if not integrand.survey.basins:
        raise DiagnosticError(
            "The density is zero at every point tried. Check the model with model.debug(), and "
            "give vague priors the scale of the effects that you expect."
        )
    return over_basins(integrand, integrand.survey.basins)


def anneal(
    target: Target, points: FloatArray, rng: np.random.Generator, budget: Budget
) -> Estimate:
    """For a density whose every part is known to lie near some of ``points``."""
    tuner = Tuner(target, points, rng, budget)
    return _refined([Annealer(target, tuner, tuner.pilot(), budget)], [], budget)


def over_basins(
    integrand: Integrand, basins: Sequence[Basin], known: Estimate | None = None
) -> Estimate:
    """``known`` is the integral over the rest of the space."""
    budget = integrand.budget
    others = [known] if known else []
    piloted = _piloted(integrand, basins, known.log_value if known else -math.inf)
    guesses = [pilot.log_mass for *_, pilot in piloted] + [each.log_value for each in others]
    shares = np.nan_to_num(special.softmax(guesses), nan=1.0)
    annealers, lucky = list[Annealer](), list[Annealer]()
    for (basin, tuner, pilot), share in zip(piloted, shares, strict=False):
        if share > LEAST_SHARE:
            target = restricted(integrand.target, [basin])
            annealers.append(Annealer(target, tuner, pilot, budget.for_part(share)))
            lucky += annealers[-1:] * (len(basin.finders) == 1 and not basin.has_draws)
    total = _sum([*(each.estimate for each in annealers), *others])
    if _share(lucky, total) < 2 * LARGEST_LUCKY_SHARE:
        total = _refined(annealers, others, budget)
    # By Good and Turing's argument, about as much again lies in basins that nothing has found.
    unseen = _share(lucky, total)
    advice = f"The posterior has more modes than can be found. {TOO_MANY_MODES}"
    check = Check.at_most("mass in modes found only once", unseen, LARGEST_LUCKY_SHARE, advice)
    return total.with_error(Source.UNSEEN_MODES, unseen).checked(*[check] * (unseen > 0))


def _refined(annealers: list[Annealer], others: list[Estimate], budget: Budget) -> Estimate:
    """Further work goes to each basin as it lowers the sum's variance (Neyman allocation)."""
    annealed, spent = [each for each in annealers if each.work], 0.0
    while True:
        total = _sum([*(each.estimate for each in annealers), *others])
        works = np.array([each.work for each in annealed])
        errors = np.array([_error_in(total, each.estimate) for each in annealed])
        spent, own = spent or works.sum(), float(np.linalg.norm(errors))
        work = budget.next_run(total.error, works.sum(), spent) if own > 0.6 * total.error else 0
        if not work:
            return total
        weights = errors * np.sqrt(works)
        extra = np.maximum((works.sum() + work) * weights / weights.sum() - works, 0)
        extra *= (extra > works / 2) | (extra == extra.max())
        for annealer, amount in zip(annealed, work * extra / extra.sum(), strict=True):
            if amount:
                annealer.extend(amount)
        spent += work


def _share(parts: list[Annealer], total: Estimate) -> float:
    return sum(math.exp(each.estimate.log_value - total.log_value) for each in parts)


def _error_in(total: Estimate, part: Estimate) -> float:
    """The part of the sum's error that more work on ``part`` would lower."""
    if part.log_value == -math.inf:
        return 0.0
    own = math.hypot(part.errors[Source.MONTE_CARLO], part.errors[Source.HEAVY_TAIL])
    share = math.exp(part.log_value - total.log_value)
    return share * math.hypot(own, not part.passed and share < 0.5)


def _piloted(
    integrand: Integrand, basins: Sequence[Basin], best: float
) -> list[tuple[Basin, Tuner, Pilot]]:
    """Those that may hold mass. Points that a pilot does not reach become further basins."""
    target, done = integrand.target, list[tuple[Basin, Tuner, Pilot]]()
    # Those that most runs have reached go first, and set the level for the others.
    waiting = sorted(basins, key=lambda basin: len(basin.points))
    work = 0.0
    while waiting:
        tuner = _tuner(integrand, basin := waiting.pop())
        if tuner.bound < best + math.log(LEAST_SHARE) - target.dim / 4:  # it may yet rise a little
            continue
        pilot = tuner.pilot(best + math.log(LEAST_REFITTED_SHARE))
        if pilot.log_mass == -math.inf:  # the proposal fell outside the basin, so try a plain one
            tuner = Tuner(tuner.target, tuner.points, integrand.rng, integrand.budget, crowded=True)
            pilot = tuner.pilot()
        best, cut = max(best, pilot.log_mass), pilot.beyond_reach(tuner.target)
        work += pilot.population.work
        if waiting and work > integrand.budget.work(Share.REPAIR):
            raise DiagnosticError(f"The posterior's modes cost too much to count. {TOO_MANY_MODES}")
        missed = basin.within(cut)
        if len(missed.points) >= LEAST_SIDE and not integrand.survey.crowded:
            if len(done) + len(waiting) > 2 * MOST_BASINS:
                raise DiagnosticError(f"The posterior has too many modes. {TOO_MANY_MODES}")
            waiting[:0] = split(target, missed) or [missed]
            basin = replace(basin, cuts=(*basin.cuts, -cut))
        done.append((basin, tuner, pilot))
    return done


def _tuner(integrand: Integrand, basin: Basin) -> Tuner:
    target, chains, rng = restricted(integrand.target, [basin]), integrand.chains, integrand.rng
    crowded, converged = integrand.survey.crowded, False
    # Draws would give the few modes that they visit too much weight.
    runs = basin.finders if crowded and len(basin.finders) > MOST_BASINS else np.unique(basin.runs)
    # Whole runs stay together, so that a fit is judged on runs that it did not see.
    points = np.vstack([basin.points[basin.runs == run] for run in rng.permutation(runs)])
    if chains and chains.converged and basin.has_draws:
        own = chains.flat[np.isfinite(target.log_density(chains.flat))]
        if converged := len(own) > chains.size / 4 and not crowded:
            points = own
    return Tuner(target, points, rng, integrand.budget, converged=converged, crowded=crowded)


def _sum(parts: list[Estimate]) -> Estimate:
    """A part that fails its checks adds its share to the error, and fails the sum if large."""
    parts = [part for part in parts if part.log_value > -math.inf] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    values = np.array([part.log_value for part in parts])
    shares, largest = special.softmax(values), parts[int(values.argmax())]
    errors, checks = [], list(largest.checks)
    for part, share in zip(parts, shares, strict=True):
        errors.append(part.scaled_errors(share))
        if part is not largest and not part.passed:
            errors.append({Source.UNVISITED: share})
            checks += [check for check in part.checks if share > 0.05 and not check.passed]
    modes = int((shares > 1e-4).sum())
    return replace(
        largest.described(f", over {counted(modes, 'mode')}" if modes > 1 else ""),
        log_value=float(special.logsumexp(values)),
        errors=combined_errors(*errors),
        checks=tuple(checks),
        draw=partial(_draw, parts, shares) if all(part.draw for part in parts) else None,
    )


def _draw(
    parts: list[Estimate], shares: FloatArray, size: int, rng: np.random.Generator
) -> WeightedSample:
    points, log_weights = [], []
    for part, share, count in zip(parts, shares, rng.multinomial(size, shares), strict=True):
        if count and part.draw:
            sample = part.draw(int(count), rng)
            points.append(sample.points)
            log_weights.append(sample.log_weights - math.log(share))
    return WeightedSample(np.vstack(points), np.concatenate(log_weights))
