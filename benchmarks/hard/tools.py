"""One run of one tool on one problem, in a process of its own. It prints its figures as JSON.

The clock starts after the imports. The signal that marks the cap on CPU time ends the process.
"""

import importlib
import json
import signal
import sys
import time
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np

from references.hard import PROBLEMS, Problem

TARGET_ERROR = 0.05

# Both peers spend most of their time training networks, so they get smaller ones than by default.


def nautilus(problem: Problem, seed: int):
    from nautilus import Sampler

    def run():
        sampler = Sampler(
            problem.from_cube,
            problem.log_likelihood,
            n_dim=problem.dim,
            n_live=1000,
            n_networks=1,
            vectorized=True,
            pass_dict=False,
            seed=seed,
        )
        sampler.run(n_eff=TARGET_ERROR**-2, discard_exploration=True)
        return sampler.log_z, sampler.n_eff**-0.5

    return run


def pocomc(problem: Problem, seed: int, effort: int = 1):
    """It cannot be asked for an error, so ``effort`` multiplies all its sample sizes."""
    from pocomc import Sampler

    supports = [dist.support() for dist, size in problem.priors.values() for _ in range(size)]
    # pocoMC's own Prior loops over the elements, which would charge it for SciPy's overhead.
    prior = SimpleNamespace(
        dim=problem.dim,
        bounds=np.array(supports, dtype=float),
        logpdf=problem.log_prior,
        rvs=partial(_prior_draws, problem, np.random.default_rng(seed)),
    )

    def run():
        sizes = {"n_effective": 512 * effort, "n_active": 256 * effort}
        sampler = Sampler(
            prior, problem.log_likelihood, vectorize=True, flow="nsf3", random_state=seed, **sizes
        )
        sampler.run(n_total=512 * effort, n_evidence=4096 * effort, progress=False)
        return sampler.evidence()

    return run


def _prior_draws(problem: Problem, rng: np.random.Generator, size: int = 1) -> np.ndarray:
    return problem.from_cube(rng.random((size, problem.dim)))


def ours(problem: Problem, seed: int, with_draws: bool = False):
    import xarray as xr

    import pymc_bftest as bft
    from benchmarks.evidence.draws import paths_of_runs

    importlib.import_module("pymc_bftest.comparison.marginal_likelihood")
    idata = xr.load_datatree(paths_of_runs(problem, seed)[-1]) if with_draws else None
    model = problem.build()
    options = {"target_error": TARGET_ERROR, "sample_kwargs": {"cores": 1}} | problem.options

    def run():
        result = bft.evidence(idata, model=model, random_seed=seed, progressbar=False, **options)
        return result.log_evidence, result.error

    return run


TOOLS = {
    "ours": ours,
    "nautilus": nautilus,
    "pocomc": pocomc,
    "ours on draws": partial(ours, with_draws=True),
}


def main(tool: str, name: str, seed: str, cap: str, *effort: str) -> None:
    warnings.simplefilter("ignore")
    run = TOOLS[tool](PROBLEMS[name], int(seed), *map(int, effort))
    signal.setitimer(signal.ITIMER_PROF, float(cap))
    start = time.process_time()
    value, error = map(float, run())
    print(json.dumps({"seconds": time.process_time() - start, "value": value, "error": error}))


if __name__ == "__main__":
    main(*sys.argv[1:])
