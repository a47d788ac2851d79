"""Follows a log integral along a hyperparameter: by reweighting, and by refits where that fails."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.numerics.chains import autocorrelation_ess
from pymc_bftest.numerics.weights import WeightedSample, has_reliable_error
from pymc_bftest.results import Check

#: Once the mass that a sample sees has fallen by this many nats, unseen mass may matter.
LARGEST_UNCHECKED_FALL = 1.0
#: The share of the work of refitting that may be staked on samples which then spare no refit.
SPECULATIVE_SHARE = 1 / 16


@dataclass(frozen=True)
class Point:
    log_value: float
    error: float
    method: str
    checks: tuple[Check, ...] = ()
    #: The largest fall, in nats, in the mass of a sample that was reweighted.
    fall: float = 0.0


@dataclass(frozen=True)
class Fit:
    """The figure at ``value``: the log mass of its first sample, less that of any second."""

    value: float
    point: Point
    find_samples: Callable[[], tuple[WeightedSample, ...]]
    #: The work of finding them, in refits.
    price: float = 0.0

    @cached_property
    def samples(self) -> tuple[WeightedSample, ...]:
        """Empty if there is nothing to reweight."""
        return self.find_samples()


class Track(ABC):
    """One part of a log Bayes factor, as a function of the hyperparameter."""

    first: Fit
    #: Whether larger values only widen a prior, which cannot raise a peak where there was none.
    is_scale: bool

    @abstractmethod
    def refit(self, value: float, previous: Fit) -> Fit: ...

    @abstractmethod
    def log_density(self, points: FloatArray, value: float) -> FloatArray:
        """The terms that depend on the hyperparameter."""

    def follow(
        self, values: FloatArray, largest_error: float, advance: Callable[[float], None]
    ) -> list[Point]:
        """``values`` increase. Each side of the first fit is followed outward from it.

        A fit's sample is drawn only while the refits that were spared have paid for it.
        """
        found, paid = {self.first.value: self.first.point}, set[float]()
        credit = 1 + SPECULATIVE_SHARE * len(values)
        for side in (values[values < self.first.value][::-1], values[values > self.first.value]):
            fit, waiting = self.first, side.tolist()
            while waiting:
                price = 0.0 if fit.value in paid else fit.price
                if price <= credit:
                    paid.add(fit.value)
                    points, fit = self._stride(fit, waiting, largest_error)
                    credit += sum(point.method == "reweighted" for point in points) - price
                else:
                    fit = self.refit(waiting[0], fit)
                    points = [fit.point]
                    credit += SPECULATIVE_SHARE
                found |= zip(waiting, points, strict=False)
                waiting = waiting[len(points) :]
                advance(len(points))
        return [found[value] for value in values.tolist()]

    def _stride(
        self, fit: Fit, ahead: list[float], largest_error: float
    ) -> tuple[list[Point], Fit]:
        """The points that ``fit`` reaches, and the refit from which to go on."""
        points = self._reweighted(fit, ahead, largest_error)
        widening = self.is_scale and ahead[0] > fit.value
        n_sure = next(
            (i for i, p in enumerate(points) if p.fall > LARGEST_UNCHECKED_FALL and not widening),
            len(points),
        )
        if n_sure < len(points):
            # A narrow prior can raise a spike that no point is near. If none has risen at the
            # farthest value, none has before it.
            last, checked = points[-1], self.refit(ahead[len(points) - 1], fit)
            gap = abs(last.log_value - checked.point.log_value)
            if gap <= 3 * math.hypot(last.error, checked.point.error):
                return [*points[:-1], checked.point], checked
        if n_sure == len(ahead):
            return points, fit
        following = self.refit(ahead[n_sure], fit)
        return [*points[:n_sure], following.point], following

    def _reweighted(self, fit: Fit, ahead: list[float], largest_error: float) -> list[Point]:
        """Up to the first value at which the weights fail."""
        before = [self.log_density(sample.points, fit.value) for sample in fit.samples]
        points: list[Point] = []
        for value in ahead if fit.samples else []:
            changes, errors = np.transpose(
                [
                    _log_mean(sample, old, self.log_density(sample.points, value))
                    for sample, old in zip(fit.samples, before, strict=True)
                ]
            )
            if not math.hypot(*errors) <= largest_error:
                break
            log_value = fit.point.log_value + changes[0] - changes[1:].sum()
            error = math.hypot(fit.point.error, *errors)
            points.append(Point(log_value, error, "reweighted", fall=-changes.min()))
        return points


def _log_mean(sample: WeightedSample, before: FloatArray, after: FloatArray) -> tuple[float, float]:
    """The log of the weighted mean of exp(after - before), and its error: inf if in doubt."""
    old = special.log_softmax(sample.log_weights)
    with np.errstate(invalid="ignore"):
        new = np.where(old > -np.inf, old + after - before, -np.inf)
    if not has_reliable_error(new):
        return math.nan, math.inf
    log_mean = float(special.logsumexp(new))
    influence = np.exp(new - log_mean) - np.exp(old)
    variance = influence @ influence
    if sample.n_chains:
        variance *= len(old) / autocorrelation_ess(influence.reshape(sample.n_chains, -1))
    return log_mean, math.sqrt(variance)
