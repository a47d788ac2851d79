"""Properties of the machine that the cost models and the chunking share.

Work is counted in array elements: one unit is the time that NumPy takes for one element of a
simple operation. The figures are fixed, not measured at run time, so that a seed fixes the answer.
"""

import sys
from collections.abc import Iterator

EPSILON = sys.float_info.epsilon
#: Keeps a logarithm or a quotient finite, with room left above the smallest float.
TINY = 1e-300

#: Multiplications that BLAS does in one unit of work.
BLAS_SPEED = 12
#: The work of one call to NumPy, BLAS or LAPACK, whatever the size of its arrays.
CALL_COST = 1500
#: The work of handling one point by itself, in a Python loop.
LOOP_COST = 10_000

#: Elements in an array that should stay in the processor's cache.
CHUNK_ELEMENTS = 2**16
#: Elements in an array that should be long enough to amortise much Python overhead.
BATCH_ELEMENTS = 2**19
#: Elements in the largest temporary array, which bounds the memory used.
MAX_BATCH_ELEMENTS = 2**22


def chunks(count: int, width: float, elements: int = BATCH_ELEMENTS) -> Iterator[slice]:
    """Split ``count`` rows of ``width`` elements each into slices of at most ``elements``."""
    step = max(1, int(elements // max(width, 1)))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
