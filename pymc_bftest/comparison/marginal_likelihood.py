"""`evidence`: from a model, and perhaps its draws, to an audited log marginal likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any

from pymc_bftest.arguments import RandomSeed
from pymc_bftest.comparison.evidence_job import EvidenceJob, EvidenceOptions
from pymc_bftest.errors import InputError
from pymc_bftest.model.intake import is_model
from pymc_bftest.results import Evidence, OnFailure, enforce


def evidence(
    idata: Any = None,
    *,
    model: Any = None,
    method: str = "auto",
    target_error: float | None = None,
    effort: float = 1.0,
    potentials: Mapping[str, str] | None = None,
    normalized: Sequence[str] = (),
    shared_improper: Sequence[str] = (),
    on_failure: OnFailure = "raise",
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Evidence:
    r"""The log marginal likelihood of a model, with its error.

    .. math:: \log p(y) = \log \int p(y \mid \theta) \, p(\theta) \, d\theta

    Parameters
    ----------
    idata : xarray.DataTree or pymc.Model, optional
        Posterior draws. Or the model alone, which is then sampled only if it must be.
    model : pymc.Model or bambi.Model, optional
        By default, the model of the ``with`` context.
    method : {"auto", "analytic", "laplace", "bridge", "smc"}
        ``"auto"`` integrates exactly what it can, and the rest by importance sampling, bridge
        sampling or sequential Monte Carlo. ``"analytic"`` is for linear Gaussian models.
        ``"laplace"`` reports a measured bound as its error. ``"bridge"`` works on all the
        continuous parameters, from the draws. ``"smc"`` anneals from the prior to find the modes,
        and uses any draws only as starting points.
    target_error : float, optional
        Work until the error is this small, or refuse. By default, work stops at 0.0002
        or when a budget of about half a second is spent.
    effort : float, default 1
        Multiplies the budgets. They count work, not time, so a seed fixes the answer.
    potentials : dict, optional
        Says of each Potential, by name, whether it is ``"prior"`` or ``"likelihood"``.
    normalized : list of str, optional
        The CustomDist variables whose densities you vouch integrate to 1.
    shared_improper : list of str, optional
        Nuisance variables with an improper prior that every compared model shares. The evidence
        is then defined only up to a constant, which cancels in a Bayes factor.
    on_failure : {"raise", "warn"}
        What to do if a check fails. ``"warn"`` returns the result with ``reliable=False``.
    sample_kwargs : dict, optional
        For `pymc.sample`, if it is called.
    random_seed : int or Generator, optional
    progressbar : bool, default True

    Returns
    -------
    Evidence

    Examples
    --------
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 2, 2)
    ...     successes = pm.Binomial("successes", n=20, p=p, observed=7)
    >>> round(bft.evidence(model, random_seed=1).log_evidence, 2)
    -2.76
    """
    if is_model(idata):
        if model is not None:
            raise InputError(
                "Two models were given. Write evidence(idata, model=m) or evidence(m)."
            )
        idata, model = None, idata
    options = EvidenceOptions(
        method=method,
        target_error=target_error,
        effort=effort,
        potentials=potentials or {},
        normalized=normalized,
        shared_improper=shared_improper,
        on_failure=on_failure,
        sample_kwargs=sample_kwargs or {},
        progressbar=progressbar,
    )
    result = EvidenceJob(model, idata, options, random_seed).run()
    enforce(result.checks, on_failure)
    return result
