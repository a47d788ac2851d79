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
    """An argument, or the data in it, cannot be used as given."""


class LimitError(BFTestError):
    """The problem is larger than a stated limit."""


class UnsupportedModelError(BFTestError):
    """The model holds a construct for which the requested method would not be right."""


class ImproperPriorError(UnsupportedModelError):
    """A prior has infinite mass, so the model has no marginal likelihood."""


class DrawsError(BFTestError):
    """The draws are incomplete or do not come from this model and these data."""


class DataMismatchError(BFTestError):
    """The models being compared do not describe the same observations."""


class DiagnosticError(BFTestError):
    """A check on the computation failed and could not be repaired."""


class UnreliableResultWarning(UserWarning):
    """Issued in place of a `DiagnosticError` under ``on_failure="warn"``."""
