"""`select` as a declared design: exact recovery and prediction error, beside the signal."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import signal

from pymc_bftest.arguments import FloatArray, as_floats, known_keywords, one_of, whole_number
from pymc_bftest.design.rates import Theory
from pymc_bftest.design.studies import Declared, OneAtATime, Study, at_size, is_prior
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.results import Hypothesis
from pymc_bftest.selection import select
from pymc_bftest.selection.api import default_model_prior
from pymc_bftest.selection.data.design_matrix import FAMILIES
from pymc_bftest.selection.marginals.slabs import slab_or_default
from pymc_bftest.selection.problem import SubsetPrior, size_limit
from pymc_bftest.tabular import labelled

MOST_ENTRIES = 200_000_000
KEYWORDS = ("slab", "model_prior", "intercept_prior", "method", "target_error", "max_seconds")
#: An error of this size in an inclusion probability seldom changes the chosen model.
INCLUSION_ERROR = 0.02


class VariableSelection(Declared):
    """`select` on simulated regressions, for `design_analysis`.

    ``truth`` lists the first coefficients, and the rest are 0. It may be a function of n. The
    noise has standard deviation 1, and so have the predictors. The Bayes factor that is followed
    is for including the first predictor.

    The summary gains ``p``; ``signal``, the smallest true coefficient in units of √(log p / n);
    ``penalty``, minus the log prior of the true model; and, for the median-probability model,
    ``p_recovery``, ``false_inclusions`` and ``missed``. ``prediction_error`` is the mean squared
    error of the averaged linear predictor on new rows, and ``prediction_error_selected`` that of
    least squares on the chosen terms.

    Parameters
    ----------
    p : int, or a function of n
        The number of candidates. A function makes the regime "growing".
    correlation : float, default 0
        Normal predictors i and j have correlation ``correlation ** abs(i - j)``.
    X : array or DataFrame, optional
        In place of both: pilot predictors, whose rows are standardised and drawn with replacement.
    family : {"gaussian", "logistic", "poisson"}
    intercept : float, default 0
    **select_kwargs
        Such as ``slab`` and ``model_prior``; they may be functions of n. Here ``target_error`` is
        0.02 by default.

    Examples
    --------
    >>> design = bft.design.VariableSelection(p=6)
    >>> plan = bft.design_analysis(design, truth=[1, 1], n=[200], n_sims=20, random_seed=1)
    >>> plan.summary().loc[200, ["signal", "missed"]].round(1).tolist()
    [10.6, 0.0]
    """

    regimes = ("null", "fixed", "local", "growing")

    def __init__(
        self,
        p: Any = None,
        *,
        correlation: float = 0.0,
        X: Any = None,
        family: str = "gaussian",
        intercept: float = 0.0,
        **select_kwargs: Any,
    ) -> None:
        one_of("family", family, FAMILIES)
        known_keywords(select_kwargs, KEYWORDS)
        if (p is None) == (X is None) or (X is not None and correlation):
            raise InputError("Give either p, with any correlation, or pilot predictors as X.")
        if not -1 < as_floats("correlation", correlation).item() < 1:
            raise InputError(f"correlation must be between -1 and 1, not {correlation!r}.")
        self.pilot = None if X is None else _standardised(X)
        self.p = p if self.pilot is None else self.pilot.shape[1]
        self.correlation, self.family = float(correlation), family
        self.intercept = as_floats("intercept", intercept).item()
        self.options = {"target_error": INCLUSION_ERROR} | select_kwargs

    def usual_regime(self, truth: Any) -> str:
        return "growing" if callable(self.p) else super().usual_regime(truth)

    def under(self, truth: Any, regime: str, sizes: Sequence[int], *, sequential: bool) -> Study:
        if is_prior(truth):
            raise InputError(
                "select has improper priors on the intercept and the noise, so it has no prior to "
                "draw from. Give the coefficients as truth; to calibrate, use two PyMC models."
            )
        if callable(self.p) != (regime == "growing"):
            raise InputError(
                'regime="growing" goes with a p that is a function of n, and the others with a '
                "fixed p. Leave out regime, or change p."
            )
        if sequential and callable(truth):
            raise InputError("One study has one truth, so here it cannot be a function of n.")
        return _SelectionStudy(self, truth, regime, sizes)

    def predictors(self, rng: np.random.Generator, n: int, p: int) -> FloatArray:
        if self.pilot is not None:
            return self.pilot[rng.integers(len(self.pilot), size=n)]
        shocks = rng.normal(size=(n, p))
        shocks[:, 1:] *= math.sqrt(1 - self.correlation**2)
        return signal.lfilter([1], [1, -self.correlation], shocks)

    def variance_of(self, coefficients: FloatArray) -> float:
        """Of the linear predictor that they make, over new rows."""
        if self.pilot is not None:
            return float(np.var(self.pilot @ coefficients))
        loadings = signal.lfilter([1], [1, -self.correlation], coefficients[::-1])
        return float(loadings[-1] ** 2 + (1 - self.correlation**2) * loadings[:-1] @ loadings[:-1])

    def own_variance(self, p: int) -> float:
        """What is left of the first predictor's variance, given the others."""
        if self.pilot is None:
            return 1 - self.correlation**2 * (p > 1)
        first, others = self.pilot[:, 0], self.pilot[:, 1:]
        return float(np.var(first - others @ np.linalg.lstsq(others, first)[0]))


class _SelectionStudy(OneAtATime, Study):
    def __init__(self, design: VariableSelection, truth: Any, regime: str, sizes: Sequence[int]):
        self._design, self._regime = design, regime
        self._coefficients = {n: _coefficients(design, truth, regime, n) for n in sizes}
        self._options = {n: {k: at_size(v, n) for k, v in design.options.items()} for n in sizes}
        self.measures = ("p_recovery", "false_inclusions", "missed", "prediction_error")
        self.measures += ("prediction_error_selected",) * (design.family == "gaussian")
        n, last = sizes[-1], self._coefficients[sizes[-1]]
        predictors = "pilot predictors" if design.pilot is not None else "normal predictors"
        predictors += f" with correlation {design.correlation:g}" * bool(design.correlation)
        self.title = f"selection in a {design.family} regression on {predictors}"
        shown = np.array2string(np.trim_zeros(last, "b"), precision=4, threshold=20)
        self.truth = f"at n = {n:,}, p = {len(last):,} and the coefficients are "
        self.truth += f"{shown}, then 0" if last.any() else "all 0"
        self.truth += f", with intercept {design.intercept:g}" * bool(design.intercept)
        self.true_side = "alternative" if last[0] else "null"
        priors = {"slab": self._slab(n).describe(n), "model": self._prior(n).describe(len(last))}
        self.alternative = Hypothesis(
            name="alternative", statement="The first predictor is in.", priors=priors
        )
        self.null = Hypothesis(name="null", statement="The first predictor is out.")

    def simulate(self, rng: np.random.Generator, n: int) -> tuple[FloatArray, Any]:
        design, coefficients = self._design, self._coefficients[n]
        X = design.predictors(rng, n, len(coefficients))
        mean = FAMILIES[design.family].inverse_link(design.intercept + X @ coefficients)
        if design.family == "logistic":
            return X, rng.binomial(1, mean)
        return X, rng.normal(mean) if design.family == "gaussian" else rng.poisson(mean)

    def analyse(self, data: Any, n: int, rng: np.random.Generator) -> dict[str, float]:
        (X, y), family = (part[:n] for part in data), self._design.family
        quiet: Any = {"progressbar": False, "cores": 1}
        found = select(X, y, family=family, random_seed=rng, **quiet, **self._options[n])
        chosen, active = found.inclusion.index.isin(found.median_model), self._coefficients[n] != 0
        figures = {
            "log_bf": found.log_bf.iloc[0],
            "error": math.inf if found.bound.iloc[0] else found.log_bf_error.iloc[0],
            "p_recovery": float((chosen == active).all()),
            "false_inclusions": (chosen & ~active).sum(),
            "missed": (active & ~chosen).sum(),
            "prediction_error": self._loss(found.intercept, found.coef.to_numpy(), n),
        }
        if family == "gaussian":
            fit = np.linalg.lstsq(np.column_stack([np.ones(n), X[:, chosen]]), y)[0]
            coefficients = np.zeros(len(chosen))
            coefficients[chosen] = fit[1:]
            figures["prediction_error_selected"] = self._loss(fit[0], coefficients, n)
        return figures

    def _loss(self, intercept: float, coefficients: FloatArray, n: int) -> float:
        slopes = self._design.variance_of(coefficients - self._coefficients[n])
        return (intercept - self._design.intercept) ** 2 + slopes

    def columns(self) -> dict[str, FloatArray]:
        def row(n: int, coefficients: FloatArray) -> tuple[float, float, float]:
            p, sizes = len(coefficients), np.abs(coefficients[coefficients != 0])
            strength = sizes.min() / math.sqrt(math.log(p) / n) if len(sizes) and p > 1 else np.nan
            return p, strength, -self._prior(n).log_model_prior(p)[len(sizes)]

        p, strength, penalty = np.array([row(*item) for item in self._coefficients.items()]).T
        return {"p": p.astype(int), "signal": strength, "penalty": penalty}

    def theory(self, rng: np.random.Generator) -> Theory:
        (small, first), *_, (large, last) = self._coefficients.items()
        slab, design = self._slab(large), self._design
        if self._regime == "growing":
            words = (
                "Theory: exact recovery needs every true coefficient above order √(log p / n), and "
                "a model prior whose penalty grows as log p for each term."
            )
            return Theory(words, "n" if last[0] else "log n")
        if slab != self._slab(small) or (self._regime == "fixed" and (first != last).any()):
            return Theory.unknown(self._regime, "the slab or the truth changes with n")
        # (X'X)⁻¹ shrinks as 1 / n, so a g-prior keeps its width only if g grows with n.
        if slab.is_g_prior and slab.typical_g(1) == slab.typical_g(2):
            return Theory.unknown(self._regime, "this slab narrows as n grows")
        if self._regime == "local" or not last[0]:
            return Theory.occam(1, getattr(slab, "order", 0))
        if design.family != "gaussian":
            advice = "for this family, write the two models as a ModelPair"
            return Theory.unknown(self._regime, advice)
        return Theory.gap(math.log1p(last[0] ** 2 * design.own_variance(len(last))) / 2)

    def _slab(self, n: int) -> Any:
        return slab_or_default(self._options[n].get("slab"), self._design.family)

    def _prior(self, n: int) -> Any:
        """The model prior that `select` uses, with any cut-off that it makes."""
        p = len(self._coefficients[n])
        prior = self._options[n].get("model_prior") or default_model_prior(n, p, p)
        limit = size_limit(SubsetPrior.of(prior, p).log_prior, self._slab(n), max(n - 2, 1))
        return replace(prior, max_size=limit) if limit < min(p, prior.max_size or p) else prior


def _coefficients(design: VariableSelection, truth: Any, regime: str, n: int) -> FloatArray:
    p = at_size(design.p, n)
    p = whole_number("p", math.ceil(p) if callable(design.p) and isinstance(p, float) else p)
    if n * p > MOST_ENTRIES:
        raise LimitError(
            f"At n = {n:,} and p = {p:,} one data set has more than {MOST_ENTRIES:,} entries. "
            "Lower n or p."
        )
    given = as_floats("truth", [] if truth is None else at_size(truth, n)).ravel()
    if len(given) > p:
        raise InputError(f"truth has {len(given)} coefficients, but at n = {n:,} p is only {p}.")
    if regime == "null" and given.any():
        raise InputError('Under regime="null" every coefficient is 0. Leave out truth.')
    return np.pad(given / (math.sqrt(n) if regime == "local" else 1), (0, p - len(given)))


def _standardised(X: Any) -> FloatArray:
    matrix = as_floats("X", labelled("X", X))
    if matrix.ndim != 2 or not matrix.size or not np.ptp(matrix, axis=0).all():
        raise InputError("X must be a table of numeric predictors, none of them constant.")
    return (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
