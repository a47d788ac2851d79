"""Evaluates PyTensor graphs on NumPy, many points at a time, with nothing to compile.

Compiling a log density takes seconds, and PyTensor's own vectorisation loops in Python over many
operations. Here a graph is traced once into a list of NumPy calls. The batch is the last axis of
every array inside, so NumPy's inner loops stay long however small the variables are.
"""

from pymc_bftest.model.batched.function import BatchedFunction, constant_values

__all__ = ["BatchedFunction", "constant_values"]
