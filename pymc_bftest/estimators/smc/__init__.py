"""Sequential Monte Carlo: finds the basins that hold a density's mass, and integrates each."""
