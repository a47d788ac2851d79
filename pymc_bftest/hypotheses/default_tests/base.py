"""What the default tests share: a likelihood ratio averaged over a slab, within a range."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, positive_number
from pymc_bftest.errors import DiagnosticError, InputError
from pymc_bftest.hypotheses.curves import Curves, view_grid
from pymc_bftest.hypotheses.default_tests.inputs import common_shape, shown
from pymc_bftest.hypotheses.default_tests.ranges import Range
from pymc_bftest.hypotheses.default_tests.slabs import Landmarks, Slab
from pymc_bftest.numerics.line_integral import LineIntegral, log_integral
from pymc_bftest.results import BayesFactor, Check, Hypothesis
from pymc_bftest.results.checks import failures

LARGEST_QUADRATURE_ERROR = 1e-4
JEFFREYS = "Jeffreys' prior, proportional to 1/sigma"

type Function = Callable[..., FloatArray]


@dataclass(frozen=True, kw_only=True)
class LikelihoodRatio:
    """``log_ratio(x, *args)`` against the point null, which peaks near ``centre``."""

    log_ratio: Function
    args: list[Any]
    centre: Any
    width: Any
    error: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DefaultTest(ABC):
    """One test, or an array of them, before it is computed. It is its result's ``source``.

    Integrals run over "the line", a transform of the tested ``quantity`` that is unbounded.
    ``model`` has the likelihood and the priors that both hypotheses share, as text.
    """

    quantity: ClassVar[str]

    title: str
    slab: Slab
    null: Any = 0.0
    ranges: tuple[Range, Range | None]
    model: dict[str, str]
    n_observations: Any = None
    statistics: dict[str, Any] = field(default_factory=dict)
    labels: tuple[Any, ...] = ()

    @abstractmethod
    def likelihood(self) -> LikelihoodRatio:
        """As a function on the line."""

    def to_line(self, value: Any) -> Any:
        """Where a value of the tested quantity lies on the line."""
        return value

    def from_line(self, x: Any) -> Any:
        """The inverse of `to_line`."""
        return x

    def unrestricted(self) -> LineIntegral | None:
        """The Bayes factor with the whole slab, if there is a quicker way than the general one."""
        return None

    def means_of(self) -> Sequence[Function]:
        """Functions on the line whose posterior means `posterior` needs."""
        return ()

    def posterior(self, means: Sequence[FloatArray]) -> dict[str, Any]:
        """Figures on the posterior under the alternative."""
        return {}

    def slab_statement(self) -> dict[str, str]:
        return {self.quantity: str(self.slab)}

    @property
    def slab_scale(self) -> tuple[str, float]:
        return f"the scale of the prior {self._slab_clause()}", float(self.slab.scale)

    def with_slab_scale(self, scale: Any) -> BayesFactor:
        return replace(self, slab=replace(self.slab, scale=scale)).run(1.0)

    def run(self, prior_odds: float) -> BayesFactor:
        prior_odds = positive_number("prior_odds", prior_odds)
        slab_parameters = {f"slab[{i}]": value for i, value in enumerate(self.slab.parameters)}
        shape = common_shape(**self.statistics, null=self.null, **slab_parameters)
        alternative, null = self.ranges
        with np.errstate(all="ignore"):
            above = self._average_over(alternative)
            below = self._average_over(null) if null else LineIntegral(np.zeros(()), np.zeros(()))
            log_bf, error = above.log_value - below.log_value, above.error + below.error
            statistics = self.statistics | self.posterior(above.means)
            check = _error_check(log_bf, error)

        def shaped(values: Any) -> Any:
            return np.broadcast_to(values, shape).copy() if shape else float(values)

        exact = not np.any(error)
        how = "in closed form" if exact else "by adaptive quadrature in log space"
        return BayesFactor(
            log_bf=shaped(log_bf),
            error=shaped(error),
            error_is_bound=not exact,
            alternative=self._hypothesis("alternative", alternative),
            null=self._hypothesis("null", null),
            method="analytic" if exact else "quadrature",
            description=f"{self.title}, {how}, with {self._slab_clause()}.",
            prior_odds=prior_odds,
            n_observations=self.n_observations,
            statistics={name: shaped(values) for name, values in statistics.items()},
            labels=self.labels if shape == (len(self.labels),) else (),
            checks=() if exact else (check,),
            source=self,
        )

    def _average_over(self, allowed: Range) -> LineIntegral:
        if allowed.is_whole_line and (quick := self.unrestricted()) is not None:
            return quick
        likelihood, slab = self.likelihood(), self.slab
        n_args = len(likelihood.args)

        def log_joint(x: FloatArray, *args: FloatArray) -> FloatArray:
            return likelihood.log_ratio(x, *args[:n_args]) + slab.log_density(x, *args[n_args:])

        mass, args = self._slab_mass(allowed), [*likelihood.args, *slab.parameters]
        places = [(likelihood.centre, likelihood.width), *slab.landmarks]
        joint = _integrate(log_joint, args, places, self._on_line(allowed), self.means_of())
        error = joint.error + mass.error + likelihood.error
        return LineIntegral(joint.log_value - mass.log_value, error, joint.means)

    def _slab_mass(self, allowed: Range) -> LineIntegral:
        slab = self.slab
        mass = _integrate(slab.log_density, slab.parameters, slab.landmarks, self._on_line(allowed))
        if np.any(mass.log_value == -np.inf):
            raise InputError(
                f"The slab, {slab}, gives no probability to {allowed.statement(self.quantity)}. "
                "Change the range or the slab."
            )
        return mass

    def _on_line(self, allowed: Range) -> list[tuple[Any, Any]]:
        return [(self.to_line(lower), self.to_line(upper)) for lower, upper in allowed.pieces]

    @np.errstate(all="ignore")
    def curves(self, result: BayesFactor, idata: Any) -> list[Curves]:
        slab, likelihood, (allowed, null) = self.slab, self.likelihood(), self.ranges
        pieces, columns = self._on_line(allowed), [np.full((1, 1), x) for x in likelihood.args]

        def log_densities(line: FloatArray) -> FloatArray:
            prior = slab.log_density(line[None], *map(np.asarray, slab.parameters))
            return np.vstack([prior, prior + likelihood.log_ratio(line[None], *columns)])

        lower, upper = map(float, (self.null, self.null) if null is None else null.pieces[0])
        marks = np.append(pieces, [self.to_line(lower), self.to_line(upper)])
        line = view_grid([(likelihood.centre, likelihood.width), *slab.landmarks], marks)
        # Where prior and data conflict, the posterior's peak is near neither.
        peak = np.nanargmax(log_densities(line)[1])
        start, stop = line.take([peak - 4, peak + 4], mode="clip")
        line = np.union1d(line, np.linspace(start, stop, 301))
        step = 1e-6 * (1 + np.abs(line))  # neighbouring points can be too close for a derivative
        jacobian = (self.from_line(line + step) - self.from_line(line - step)) / (2 * step)
        logs = log_densities(line) - self._slab_mass(allowed).log_value
        logs[1] -= self._average_over(allowed).log_value
        inside = np.any([(a <= line) & (line <= b) for a, b in pieces], axis=0)
        x, (prior, posterior) = self.from_line(line), np.where(inside, np.exp(logs), 0) / jacobian
        return [Curves(self.quantity, (lower, upper), (x, prior), (x, posterior), exact=True)]

    def _hypothesis(self, name: str, allowed: Range | None) -> Hypothesis:
        if allowed is None:
            statement = f"{self.quantity} = {shown(self.null)}"
            return Hypothesis(name=name, statement=statement, priors=self.model)
        statement, priors = f"{self.quantity} ≠ {shown(self.null)}", self.slab_statement()
        if not allowed.is_whole_line:
            statement = allowed.statement(self.quantity)
            priors = {key: f"{dist}, restricted to {statement}" for key, dist in priors.items()}
        return Hypothesis(name=name, statement=statement, priors=priors | self.model)

    def _slab_clause(self) -> str:
        return ", ".join(f"{name} ~ {dist}" for name, dist in self.slab_statement().items())


def _integrate(
    log_f: Function,
    args: list[Any],
    places: Landmarks,
    pieces: list[tuple[Any, Any]],
    means_of: Sequence[Function] = (),
) -> LineIntegral:
    """Over a union of intervals. ``places`` are the centres and widths of the integrand's mass."""
    (centre, width), *landmarks = places
    parts = [
        log_integral(
            log_f,
            args,
            centre=np.clip(centre, lower, upper),
            width=width,
            lower=lower,
            upper=upper,
            landmarks=landmarks,
            means_of=means_of,
        )
        for lower, upper in pieces
        if np.any(lower < upper)
    ]
    if not parts:
        return LineIntegral(np.array(-np.inf), np.zeros(()))
    logs = np.array([part.log_value for part in parts])
    total = special.logsumexp(logs, axis=0)
    shares = np.exp(logs - total)[:, None]
    figures = np.array([[part.error, *part.means] for part in parts])
    error, *means = np.where(shares == 0, 0.0, shares * figures).sum(axis=0)
    return LineIntegral(total, error, tuple(means))


def _error_check(log_bf: FloatArray, error: FloatArray) -> Check:
    # Beyond 1e8 nats rounding alone exceeds the limit, so there the error counts as relative.
    scaled = np.where(np.isfinite(log_bf), error / np.maximum(1, 1e-8 * np.abs(log_bf)), np.inf)
    advice = (
        "The data and the slab are too far apart in size for double precision. Check the figures, "
        "and that the slab is in the units of the tested quantity."
    )
    check = Check.at_most("quadrature error", np.max(scaled), LARGEST_QUADRATURE_ERROR, advice)
    if not check.passed:
        raise DiagnosticError(failures([check]))
    return check
