"""`calibrate`: are the computed Bayes factors right for data from the models' own priors?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_bftest.arguments import RandomSeed, positive_number
from pymc_bftest.design.batches import Folder, SimulationRunner
from pymc_bftest.design.calibration.result import Calibration
from pymc_bftest.design.calibration.statistics import p_values, shift_of
from pymc_bftest.design.callables import Callables
from pymc_bftest.design.studies import (
    PRIOR,
    Batch,
    Declared,
    Outcomes,
    Study,
    read_n_sims,
    read_sizes,
)
from pymc_bftest.errors import InputError

SMALLEST_LEVEL = 0.001


def calibrate(
    alternative: Any = None,
    null: Any = None,
    *,
    n: int | None = None,
    n_sims: int = 1000,
    test: Callable[[Any], Any] | None = None,
    simulate: Sequence[Callable[[np.random.Generator, int], Any]] | None = None,
    level: float = 0.01,
    cores: int | None = None,
    checkpoint: Folder | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **evidence_kwargs: Any,
) -> Calibration:
    """Test whether posterior model probabilities mean what they say.

    A fair coin picks a hypothesis, its prior gives parameters, and those give data. If the Bayes
    factor is right, the alternative made a share p of the data sets that give it probability p.

    Parameters
    ----------
    alternative, null : pymc.Model, or a function of n that returns one
        Their observed values are replaced. Or give one declared design, such as
        ``bft.design.TTest()``, in place of both.
    n : int, optional
        The sample size, unless two built models fix it. Small samples test best, since they
        leave the hypothesis in doubt.
    n_sims : int, default 1000
    test : callable, optional
        Your own computation, to be checked in place of `bayes_factor`. With models it gets a dict
        of the observed variables' simulated values. It returns a Bayes factor.
    simulate : pair of callables, optional
        In place of models: ``simulate(rng, n)`` under the alternative's prior, then the null's.
    level : float, default 0.01
        The chance of calling a right Bayes factor miscalibrated. At least 0.001.
    cores, checkpoint, random_seed, progressbar
        As in `design_analysis`.
    **evidence_kwargs
        For `evidence`, such as ``method``.

    Examples
    --------
    >>> bft.calibrate(bft.design.TTest(), n=10, random_seed=1).verdict
    'calibrated'
    """
    if not SMALLEST_LEVEL <= positive_number("level", level) < 1:
        raise InputError(f"level must be from {SMALLEST_LEVEL} up to 1, not {level!r}.")
    n_sims = read_n_sims(n_sims, 1)
    if simulate is not None:
        if alternative is not None or null is not None or evidence_kwargs:
            raise InputError("Give either the models, or simulate and test, but not both.")
        if not isinstance(simulate, tuple | list) or len(simulate) != 2:
            raise InputError("simulate must be two functions: the alternative's, then the null's.")
        studies: list[Study] = [Callables(test, each, None) for each in simulate]
        size = _one_size(n)
    else:
        design, size = _declared(alternative, null, n, test, evidence_kwargs)
        studies = [design.under(PRIOR, r, [size], sequential=False) for r in ("fixed", "null")]
    settings = {"task": "calibrate", "n": size, "n_sims": n_sims}
    runner = SimulationRunner(studies[0], settings, random_seed, cores, checkpoint, progressbar)
    rng = runner.generator()
    heads = int(np.clip(rng.binomial(n_sims, 0.5), 1, n_sims - 1))
    first = Batch(looks=(size,), stop=heads, entropy=runner.entropy, stream=1)
    second = replace(first, stop=n_sims - heads, stream=2)
    outcomes = runner.simulate([(studies[0], first), (studies[1], second)])
    log_bf = Outcomes.joined(outcomes).figures["log_bf"][:, 0]
    from_alternative, done = np.arange(n_sims) < heads, ~np.isnan(log_bf)
    shift, shift_error = shift_of(log_bf[done], from_alternative[done])
    return Calibration(
        n=size,
        log_bf=log_bf,
        from_alternative=from_alternative,
        p_values=p_values(log_bf[done], from_alternative[done], rng),
        level=float(level),
        shift=shift,
        shift_error=shift_error,
        **runner.result_fields(outcomes),
    )


def _one_size(n: Any) -> int:
    if n is None or len(sizes := read_sizes(n)) != 1:
        raise InputError(f"Give one sample size, such as n=20, not {n!r}.")
    return sizes[0]


def _declared(
    alternative: Any, null: Any, n: Any, test: Any, evidence_kwargs: dict[str, Any]
) -> tuple[Declared, int]:
    if isinstance(alternative, Declared):
        if null is not None or test is not None or evidence_kwargs:
            raise InputError(
                "A declared design holds both hypotheses and their settings. Give it alone."
            )
        design = alternative
    else:
        from pymc_bftest.design.declared.model_pair import ModelPair  # imports PyMC

        design = ModelPair(alternative, null, test=test, **evidence_kwargs)
    return design, _one_size(design.fixed_size if n is None else n)
