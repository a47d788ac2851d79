"""The step method that samples atoms and nonlocal priors.

Given the other variables, the log likelihood is a quadratic in the coefficients: exactly in a
Gaussian linear model, and otherwise by a local fit. `kernel` adds, drops, swaps and redraws
coefficients under that quadratic. `sampler` corrects for any misfit by the model's own density.
"""
