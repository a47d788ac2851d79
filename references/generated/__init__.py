"""Random problems whose answers come from NumPy and SciPy alone."""
