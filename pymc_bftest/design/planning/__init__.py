"""`design_analysis` and its result."""
