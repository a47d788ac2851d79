"""``python -m benchmarks.selection.pairs``: how often a change score is found when p > n."""

import time
from itertools import product

import numpy as np

import pymc_bftest as bft
from references.selection import change_score

if __name__ == "__main__":
    least, seconds = [], []
    for seed, (p, rho) in enumerate(product(range(1000, 5001, 1000), (0.9, 0.95, 0.99, 0.999))):
        problem, start = change_score(100, p, rho, seed), time.process_time()
        found = bft.select(problem.X, problem.y, random_seed=seed, cores=1, progressbar=False)
        seconds.append(time.process_time() - start)
        least.append(found.inclusion[problem.beta != 0].min())
    print(
        f"Found in {np.sum(np.array(least) > 0.99)} of {len(least)}; lowest inclusion "
        f"{min(least):.4f}; median {np.median(seconds):.2f} s"
    )
