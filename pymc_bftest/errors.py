"""Every refusal, by kind. A message names the variable, the cause and the way out."""


class BFTestError(Exception):
    """Base of every refusal.

    Examples
    --------
    >>> try:
    ...     bft.ttest([3, 3])
    ... except bft.BFTestError as refusal:
    ...     print(type(refusal).__name__)
    InputError
    """


class InputError(BFTestError, ValueError):
    """An argument, or the data in it, cannot be used as given.

    Examples
    --------
    >>> bft.ttest([1.0, np.nan, 2.0])
    Traceback (most recent call last):
    pymc_bftest.errors.InputError: x has 1 missing or infinite value(s), ...
    """


class LimitError(BFTestError):
    """The problem is larger than a stated limit.

    Examples
    --------
    >>> with pm.Model():
    ...     b = bft.SpikeAndSlab("b", pm.Normal.dist(), 0.5, shape=40)
    ...     y = pm.Normal("y", b, observed=np.zeros(40))
    ...     bft.evidence(method="analytic")
    Traceback (most recent call last):
    pymc_bftest.errors.LimitError: There are 2^40 inclusion patterns, ...
    """


class UnsupportedModelError(BFTestError):
    """The model holds a construct for which the requested method would not be right.

    Examples
    --------
    >>> with pm.Model():
    ...     y = pm.Poisson("y", pm.LogNormal("rate"), observed=3)
    ...     bft.evidence(method="analytic")
    Traceback (most recent call last):
    pymc_bftest.errors.UnsupportedModelError: ...'rate'...
    """


class ImproperPriorError(UnsupportedModelError):
    """A prior has infinite mass, so the model has no marginal likelihood.

    Examples
    --------
    >>> with pm.Model():
    ...     y = pm.Normal("y", pm.Flat("mu"), observed=1.0)
    ...     bft.evidence()
    Traceback (most recent call last):
    pymc_bftest.errors.ImproperPriorError: ...'mu'...
    """


class DrawsError(BFTestError):
    """The draws are incomplete or do not come from this model and these data.

    Examples
    --------
    >>> import arviz as az
    >>> with pm.Model():
    ...     y = pm.Normal("y", pm.Normal("mu"), observed=1.0)
    ...     bft.evidence(az.from_dict({"posterior": {"nu": np.ones((2, 500))}}))
    Traceback (most recent call last):
    pymc_bftest.errors.DrawsError: The draws lack 'mu'...
    """


class DataMismatchError(BFTestError):
    """The models being compared do not describe the same observations.

    Examples
    --------
    >>> with pm.Model() as all_rows:
    ...     y = pm.Normal("y", observed=[0.1, 0.5])
    >>> with pm.Model() as one_row:
    ...     y = pm.Normal("y", observed=[0.1])
    >>> bft.bayes_factor(all_rows, one_row)
    Traceback (most recent call last):
    pymc_bftest.errors.DataMismatchError: The models' data differ: ...
    """


class DiagnosticError(BFTestError):
    """A check on the computation failed and could not be repaired.

    Examples
    --------
    >>> with pm.Model():
    ...     shares = pm.Beta("shares", 0.5, 0.5, shape=5)
    ...     bft.evidence(method="laplace")
    Traceback (most recent call last):
    pymc_bftest.errors.DiagnosticError: Failed: error ...
    """


class UnreliableResultWarning(UserWarning):
    """Issued in place of a `DiagnosticError` under ``on_failure="warn"``.

    Examples
    --------
    >>> import warnings
    >>> with pm.Model(), warnings.catch_warnings(record=True, action="always") as caught:
    ...     shares = pm.Beta("shares", 0.5, 0.5, shape=5)
    ...     result = bft.evidence(method="laplace", on_failure="warn")
    >>> result.reliable, caught[-1].category.__name__
    (False, 'UnreliableResultWarning')
    """
