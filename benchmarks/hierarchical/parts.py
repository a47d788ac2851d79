"""The parts of the benchmark. Each prints a Markdown table."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from threadpoolctl import threadpool_limits

import pymc_bftest as bft
from references.evidence import CASES
from references.hierarchical import large
from references.hierarchical.unseen import UNSEEN

SMALL = ("radon", "hierarchical_500", "eight_schools", "eight_schools_funnel")
LARGE = {
    "100,000 rows in 5,000 groups": large.grouped,
    "200 subjects by 100 items": large.crossed,
    "the same, no item slopes in the data": partial(large.crossed, item_slope_sd=0.0),
}
GROWTH = {
    "rows, in 500 groups": (partial(large.grouped, groups=500), 100_000, 1_000_000),
    "rows and groups": (lambda rows: large.grouped(rows, rows // 20), 100_000, 1_000_000),
    "rows, three nested levels": (large.nested, 20_000, 200_000),
    "steps, random walk": (large.random_walk, 5_000, 50_000),
    "steps, cumulative sum": (partial(large.random_walk, centred=False), 5_000, 50_000),
    "subjects, by 20 items": (partial(large.crossed, items=20), 100, 1_000),
    "subjects, by half as many items": (lambda n: large.crossed(n, n // 2), 100, 200),
    "points, latent GP": (large.gaussian_process, 100, 300),
}


def timed(model):
    with threadpool_limits(1):
        start = time.process_time()
        result = bft.evidence(model, random_seed=1, progressbar=False)
        return result, time.process_time() - start


def first_call(name):
    """Runs in a new process. The time includes importing the package's estimators."""
    result, seconds = timed(CASES[name].build() if name in CASES else LARGE[name]().model)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return result.log_evidence, result.error, seconds, megabytes


def report_first_call(name, truth, uncertainty):
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        value, error, seconds, megabytes = pool.submit(first_call, name).result()
    row(
        name,
        f"{value - truth:+.1e}",
        f"{error:.1e}",
        f"{uncertainty:.0e}",
        f"{seconds:.2f}",
        f"{megabytes:.0f}",
    )


def small():
    header("Model", "Off by", "Stated error", "Reference's error", "Seconds", "Peak MB")
    for name in SMALL:
        report_first_call(name, CASES[name].log_evidence, CASES[name].uncertainty)


def big():
    header("Model", "Off by", "Stated error", "Reference's error", "Seconds", "Peak MB")
    for name, build in LARGE.items():
        with threadpool_limits(1):
            truth = build().truth(2**12)
        report_first_call(name, *truth)


def growth():
    header("What grows", "From", "To", "Seconds", "Seconds", "Ratio")
    timed(large.grouped(100, 10).model)  # imports
    for name, (build, *sizes) in GROWTH.items():
        times = [timed(build(size).model)[1] for size in sizes]
        row(
            name,
            *(f"{n:,}" for n in sizes),
            *(f"{t:.2f}" for t in times),
            f"{times[1] / times[0]:.1f}",
        )


def unseen():
    header("Model", "Recognised", "Off by", "Stated error", "Reference's error", "Seconds")
    for build in UNSEEN:
        problem = build(np.random.default_rng(0))
        (result, seconds), (truth, uncertainty) = timed(problem.model), problem.truth()
        recognised = "yes" if "integrated out exactly" in result.description else "no"
        figures = f"{result.log_evidence - truth:+.1e}", f"{result.error:.1e}", f"{uncertainty:.1e}"
        row(build.__name__.replace("_", " "), recognised, *figures, f"{seconds:.2f}")


def header(*titles):
    print()
    row(*titles)
    row("---", *["--:"] * (len(titles) - 1))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


PARTS = {"small": small, "large": big, "growth": growth, "unseen": unseen}
