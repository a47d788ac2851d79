"""What the library returns, and how it prints, reports and saves."""

from pymc_bftest.results.base import Result
from pymc_bftest.results.bayes_factor import BayesFactor, Hypothesis
from pymc_bftest.results.checks import Check, OnFailure, enforce
from pymc_bftest.results.comparison import Comparison
from pymc_bftest.results.evidence import Correction, Evidence, Observations
from pymc_bftest.results.storage import Record

__all__ = [
    "BayesFactor",
    "Check",
    "Comparison",
    "Correction",
    "Evidence",
    "Hypothesis",
    "Observations",
    "OnFailure",
    "Record",
    "Result",
    "enforce",
]
