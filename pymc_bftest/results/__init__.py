"""What the library returns, and how it prints, reports and saves."""

from pymc_bftest.results.base import Result as Result
from pymc_bftest.results.bayes_factor import BayesFactor as BayesFactor
from pymc_bftest.results.bayes_factor import Hypothesis as Hypothesis
from pymc_bftest.results.checks import Check as Check
from pymc_bftest.results.checks import OnFailure as OnFailure
from pymc_bftest.results.checks import enforce as enforce
from pymc_bftest.results.comparison import Comparison as Comparison
from pymc_bftest.results.evidence import Correction as Correction
from pymc_bftest.results.evidence import Evidence as Evidence
from pymc_bftest.results.evidence import Observations as Observations
from pymc_bftest.results.storage import Record as Record
