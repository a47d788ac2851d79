import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_bftest as bft


@pytest.fixture(autouse=True)
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(np=np, pd=pd, pm=pm, bft=bft)
