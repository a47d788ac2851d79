"""The z, t, correlation and proportion tests, which need no PyMC model."""
