"""Bayesian testing in PyMC: Bayes factors, point-mass and nonlocal priors, variable selection."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads on first use, which keeps import quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
