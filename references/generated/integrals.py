"""Adaptive Gauss-Legendre integration over one or two parameters, for the generated truths."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from references.generated.priors import Prior

#: The last relative change that any axis may show, and so the uncertainty of a truth.
TOLERANCE = 1e-7
#: A sharp edge across both axes, as separated data make under vague priors, can need more.
MOST_PANELS = 12_000
_NODES, _WEIGHTS = special.roots_legendre(7)


@dataclass
class Axis:
    """Panels over one parameter, or over its logarithm if it is a scale."""

    prior: Prior
    panels: np.ndarray
    is_log: bool

    @classmethod
    def around(cls, prior: Prior, centre: float, width: float, *, is_log: bool = False) -> "Axis":
        """Panels that grow geometrically from ``centre``, cut at every break of the prior."""
        with np.errstate(divide="ignore"):
            place = np.log if is_log else np.asarray
            low, high = place(np.array(prior.support, float))
        reach = np.arcsinh((60 if is_log else 1e7 * width) / width)
        edges = place(centre) + width * np.sinh(np.linspace(-reach, reach, 2 * int(reach) + 1))
        edges = np.unique(np.r_[edges, place(np.array(prior.breaks))].clip(low, high))
        return cls(prior, np.column_stack([edges[:-1], edges[1:]]), is_log)

    def rule(self, panels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameter's values, and their log weights with the prior's density included."""
        half = np.diff(panels) / 2
        u = (panels.mean(axis=1, keepdims=True) + half * _NODES).ravel()
        values = np.exp(u) if self.is_log else u
        return values, np.log(half * _WEIGHTS).ravel() + self.is_log * u + self.prior.log_pdf(
            values
        )


def log_integral(log_likelihood, axes: list[Axis]) -> float:
    """``log_likelihood`` takes one array for each axis, and they broadcast."""
    with np.errstate(all="ignore"):
        for _ in range(60):
            changes, totals = zip(
                *(_refine(log_likelihood, axes, i) for i in range(len(axes))), strict=True
            )
            if max(changes) < TOLERANCE:
                return totals[-1]
            if np.prod([len(axis.panels) for axis in axes]) > MOST_PANELS:
                break
    raise ArithmeticError("The reference integral did not converge.")


def _refine(log_likelihood, axes: list[Axis], which: int) -> tuple[float, float]:
    """Halve the panels of one axis that halving changes. Returns that change, and the integral."""
    axis = axes[which]

    def masses(panels):
        rules = [each.rule(panels if each is axis else each.panels) for each in axes]
        values, weights = (np.ix_(*part) for part in zip(*rules, strict=True))
        logs = np.fmax(log_likelihood(*values) + sum(weights), -np.inf)
        return special.logsumexp(np.moveaxis(logs, which, 0).reshape(len(panels), -1), axis=1)

    middle = axis.panels.mean(axis=1)
    halves = np.stack([axis.panels[:, 0], middle, middle, axis.panels[:, 1]], 1).reshape(-1, 2, 2)
    coarse = masses(axis.panels)
    fine = special.logsumexp(masses(halves.reshape(-1, 2)).reshape(-1, 2), axis=1)
    total = special.logsumexp(fine)
    changes = np.abs(np.exp(np.minimum(coarse - total, 50)) - np.exp(fine - total))
    split = changes > TOLERANCE / len(changes) / 2
    # Once this axis is nearly resolved, panels far below the rest only cost time.
    empty = (fine < total - 1000) & (changes.sum() < 1e-2)
    axis.panels = np.vstack([axis.panels[~split & ~empty], halves[split].reshape(-1, 2)])
    return float(changes.sum()), float(total)
