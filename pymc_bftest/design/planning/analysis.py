"""`design_analysis`: what a test will conclude, by sample size, if a stated truth holds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray, RandomSeed, flag, one_of
from pymc_bftest.design.batches import Folder, SimulationRunner
from pymc_bftest.design.callables import Callables
from pymc_bftest.design.planning.result import DesignAnalysis
from pymc_bftest.design.rates import Rate
from pymc_bftest.design.repeated import log_bounds, read_thresholds
from pymc_bftest.design.studies import (
    REGIMES,
    Batch,
    Declared,
    Outcomes,
    Study,
    read_n_sims,
    read_sizes,
)
from pymc_bftest.errors import InputError


def design_analysis(
    test: Declared | Callable[[Any], Any],
    simulate: Callable[[np.random.Generator, int], Any] | None = None,
    n: Any = None,
    n_sims: int = 1000,
    threshold: float | tuple[float, float] = 10,
    *,
    truth: Any = None,
    regime: str | None = None,
    sequential: bool = False,
    cores: int | None = None,
    checkpoint: Folder | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> DesignAnalysis:
    """Simulate a study: how often its evidence will be compelling, misleading or inconclusive.

    Parameters
    ----------
    test : declared design or callable
        One of ``bft.design.ZTest``, ``TTest``, ``CorrelationTest``, ``ProportionTest``,
        ``ModelPair`` and ``VariableSelection``. Or any function ``test(data)`` that returns a
        `BayesFactor`, or the Bayes factor itself (not its logarithm) as a number.
    simulate : callable, optional
        For a function as the test: ``simulate(rng, n)`` returns data, using only ``rng``.
    n : int or list of int
        The sample sizes. In a sequential design, those at which the test is run.
    n_sims : int, default 1000
        At each sample size.
    threshold : float or (lower, upper), default 10
        The Bayes factor, either way, that counts as compelling. A pair, such as ``(1/6, 10)``,
        gives the null's and the alternative's.
    truth : optional
        What generates the data in a declared design; see each one. By default, the null.
    regime : {"null", "fixed", "local", "growing"}, optional
        By default "null" without a truth and "fixed" with one. Under "local", ``truth`` is h and
        the effect is h/√n. "growing" is for a selection whose p is a function of n. With
        functions it is your statement of what ``simulate`` does.
    sequential : bool, default False
        Test at each ``n`` as the data arrive, and stop at a threshold or at the largest.
    cores : int, optional
        The number of processes, or -1 for all. By default ``joblib.parallel_config`` decides, so
        that under ``backend="dask"`` the call uses your cluster. The result does not depend on it.
    checkpoint : path, optional
        A folder for finished simulations. Repeat the call to resume.
    random_seed : int or Generator, optional
    progressbar : bool, default True

    Examples
    --------
    >>> plan = bft.design_analysis(bft.design.TTest(), truth=0.5, n=[20, 50, 80], random_seed=1)
    >>> plan.summary()["p_alternative"].round(1).to_dict()
    {20: 0.2, 50: 0.7, 80: 0.9}
    >>> plan.smallest_n(0.8)
    80
    >>> plan = bft.design_analysis(bft.ttest, lambda rng, n: rng.normal(0.5, 1, n), [20], 100)
    >>> list(plan.summary())[:4]
    ['p_alternative', 'p_null', 'p_inconclusive', 'mean_log_bf']
    """
    if n is None and isinstance(test, Declared):
        n = test.fixed_size
    if n is None:
        raise InputError("Give the sample sizes to try, such as n=[20, 50, 100].")
    sizes, thresholds = read_sizes(n), read_thresholds(threshold)
    n_sims, sequential = read_n_sims(n_sims, len(sizes)), flag("sequential", sequential)
    study, regime = _study(test, simulate, truth, regime, sizes, sequential)
    settings: dict[str, Any] = {"regime": regime, "n": sizes, "n_sims": n_sims}
    settings["stopping rule"] = thresholds if sequential else None
    runner = SimulationRunner(study, settings, random_seed, cores, checkpoint, progressbar)
    whole = Batch(looks=tuple(sizes), stop=n_sims, entropy=runner.entropy)
    if sequential:
        jobs = [(study, replace(whole, bounds=log_bounds(thresholds)))]
    else:
        jobs = [(study, replace(whole, looks=(size,))) for size in sizes]
    theory = None if sequential or len(sizes) == 1 else study.theory(runner.generator())
    outcomes = runner.simulate(jobs)
    figures = {k: np.hstack([each.figures[k] for each in outcomes]) for k in outcomes[0].figures}
    figures = _carried_forward(outcomes[0]) if sequential else figures
    log_bf, errors = figures.pop("log_bf"), figures.pop("error")
    result = DesignAnalysis(
        regime=regime,
        truth=study.truth,
        true_side=study.true_side,
        n=np.array(sizes),
        thresholds=thresholds,
        sequential=sequential,
        log_bf=log_bf,
        measures=figures,
        constants=study.columns(),
        **runner.result_fields(outcomes),
    )
    if theory is None or np.isinf(errors).any():  # bounds have no slope
        return result
    means = result.summary()[["mean_log_bf", "mean_log_bf_error"]].to_numpy().T
    return replace(result, rate=Rate.fitted(theory, result.n, *means))


def _study(
    test: Any, simulate: Any, truth: Any, regime: str | None, sizes: list[int], sequential: bool
) -> tuple[Study, str | None]:
    if regime is not None:
        one_of("regime", regime, test.regimes if isinstance(test, Declared) else REGIMES)
    elif isinstance(test, Declared):
        regime = test.usual_regime(truth)
    if sequential and regime in ("local", "growing"):
        raise InputError(
            f"In the {regime} regime the truth changes with n, and one study has one truth. For "
            'a sequential design use regime="null" or "fixed".'
        )
    if not isinstance(test, Declared):
        if isinstance(test, type) and issubclass(test, Declared):
            raise InputError(f"test is the class {test.__name__}. Call it: {test.__name__}(...).")
        study = Callables(test, simulate, regime, sizes[-1] if sequential else None)
        if truth is not None:
            raise InputError("simulate already says what is true, so leave out truth.")
        return study, regime
    if simulate is not None:
        raise InputError("A declared design makes its own data. Give n= and truth=, not simulate.")
    if truth is None and regime in ("fixed", "local"):
        raise InputError(f"regime={regime!r} needs truth=, which says what the effect is.")
    return test.under(truth, str(regime), sizes, sequential=sequential), regime


def _carried_forward(paths: Outcomes) -> dict[str, FloatArray]:
    """A study that has stopped keeps its last figures. One that has failed has none."""
    lost = np.isnan(paths.figures["log_bf"]) & np.array([[bool(r)] for r in paths.failures])
    held = {name: pd.DataFrame(x).ffill(axis=1).to_numpy() for name, x in paths.figures.items()}
    return {name: np.where(lost, np.nan, values) for name, values in held.items()}
