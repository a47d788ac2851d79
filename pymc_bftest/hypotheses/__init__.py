"""Tests of hypotheses: the default tests, and point nulls and regions inside one model."""

import lazy_loader

# The default tests need no PyMC, so each name loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
