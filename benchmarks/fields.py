"""Evidence of latent Gaussian models whose likelihood is not Gaussian.

Run as ``python -m benchmarks.fields [section ...]``, where the sections are errors and sizes.
No draws are given. Times are CPU seconds.
"""

import sys
import time

import numpy as np

import pymc_bftest as bft
from references import latent_fields as problems

SEEDS = 10


def evidence(problem: problems.Problem, centred: bool, seed: int) -> tuple[bft.Evidence, float]:
    model, start = problem.build(centred), time.process_time()
    result = bft.evidence(model, random_seed=seed, progressbar=False)
    return result, time.process_time() - start


def errors() -> None:
    """Over several seeds, in the centred and the non-centred form by turns."""
    for label, problem in {
        "Crossed logistic, 14 by 10": problems.crossed_logistic(14, 10),
        "Volatility, 60 steps": problems.volatility(60),
        "BYM2, 36 areas": problems.disease_map(6),
        "GP classification, 30 points": problems.gp_classification(30),
    }.items():
        truth, uncertainty = problem.truth()
        results = [evidence(problem, bool(seed % 2), seed)[0] for seed in range(SEEDS)]
        gaps = np.array([result.log_evidence - truth for result in results])
        stated = np.sqrt(np.mean([result.error**2 for result in results]))
        print(
            f"{label:32} stated error {stated:.4f}, spread {gaps.std(ddof=1):.4f}, "
            f"mean off by {gaps.mean():+.4f}, reference's error {uncertainty:.4f}",
            flush=True,
        )


def sizes() -> None:
    for label, problem in {
        "Crossed logistic, 50 by 24": problems.crossed_logistic(50, 24),
        "Crossed logistic, 500 by 24": problems.crossed_logistic(500, 24),
        "Crossed logistic, 2,000 by 8": problems.crossed_logistic(2000, 8, sd=1.5),
        "Crossed slopes, 40 by 20": problems.crossed_slopes(40, 20),
        "Volatility, 500 steps": problems.volatility(500),
        "Volatility, 5,000 steps": problems.volatility(5000),
        "BYM2, 400 areas": problems.disease_map(20),
        "GP classification, 100 points": problems.gp_classification(100),
    }.items():
        result, seconds = evidence(problem, False, 1)
        figures = f"{result.log_evidence:12.3f} ± {result.error:<7.2g} {seconds:5.1f} s"
        print(f"{label:32}{figures}  {result.description[:70]}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["errors", "sizes"]:
        {"errors": errors, "sizes": sizes}[name]()
