"""Recognises expressions that are affine in some of a model's variables, given the others.

`recording` evaluates a graph once and notes what each operation does. `degrees` reads from that
which variables enter linearly. `expansion` then rewrites an array as sparse `terms`, whose
coefficients are data times a few functions of the other variables, the `scalars`.
"""

from pymc_bftest.model.structure.affine.form import AffineForm, affine_form

__all__ = ["AffineForm", "affine_form"]
