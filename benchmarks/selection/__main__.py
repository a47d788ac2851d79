"""``python -m benchmarks.selection [SECTION ...]``. Times are CPU seconds on one core.

The peers come from R's library path, which R_LIBS extends; those that are absent are skipped.
Sections: enumeration, logistic, sampling and first-call (the default); errors, large and
slow-peers on request.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from references import selection as problems

HERE = Path(__file__).parent
ONE_CORE = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
#: Inclusion probabilities above 0.005. The file's "method" says how they were computed.
REFERENCE = json.loads((HERE / "reference.json").read_text())["values"]
GOAL = 0.02


def _run(command, env=ONE_CORE):
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def ours(problem, slab, env=ONE_CORE, **options):
    request = json.dumps({"problem": problem, "slab": slab, **options})
    return _run([sys.executable, "-m", "benchmarks.selection.ours", request], env)


def peer(name, problem, iterations=0, seed=1):
    drawn, found = problems.load(problem), None
    with tempfile.NamedTemporaryFile() as file:
        np.column_stack([drawn.y, drawn.X]).tofile(file.name)
        arguments = [HERE / "peers.R", name, file.name, *drawn.X.shape, iterations, seed]
        if shutil.which("Rscript"):
            found = _run(["Rscript", *map(str, arguments)])
    if found is None:
        print(f"  {name}: skipped, as it is not on R's library path (see R_LIBS)")
    return found


def side_by_side(problem, slab, peers, *, same_prior=True, **options):
    mine = ours(problem, slab, **options)
    (run,) = mine["runs"]
    print(f"{problem}, {slab}: {run['seconds']:.3f} s, {mine['megabytes']:.0f} MB")
    for name in peers:
        if other := peer(name, problem):
            gap = np.abs(np.subtract(other["inclusion"], run["inclusion"])).max()
            print(
                f"  {name}: {other['seconds']:.1f} s, {other['megabytes']:.0f} MB, "
                f"{other['seconds'] / run['seconds']:.1f} times as long"
                + (f", inclusion within {gap:.1g}" if same_prior else "")
            )


def enumeration():
    side_by_side("enum20", "g", ["BAS g"])
    side_by_side("enum20", "hyper-g", ["BAS hyper-g"])
    side_by_side("enum15", "JZS", ["BAS JZS"])  # BAS needs over 9 GB for 20 terms
    side_by_side("enum20", "JZS", [])
    side_by_side("enum25", "g", [], method="enumerate")


def slow_peers():
    side_by_side("enum20", "g", ["mombf g", "BMS g"])
    side_by_side("enum20", "hyper-g", ["BMS hyper-g"])


def logistic():
    peers = ["mombf logistic", "BAS logistic"]
    side_by_side(
        "logit15", "default", peers, same_prior=False, family="logistic", method="enumerate"
    )


def largest_error(problem, inclusion):
    listed = np.array(list(REFERENCE[problem]), dtype=int)
    errors = np.array(inclusion) - 0.005
    errors[listed] = np.abs(np.array(inclusion)[listed] - list(REFERENCE[problem].values()))
    return errors.max()


def sampling():
    """A peer that beats the goal is credited with the shorter run that 1/√time implies."""
    longest = {
        "mcmc100": [("BAS MCMC", 400_000, 3), ("mombf MCMC", 25_000, 1)],
        "mcmc1000": [("BAS MCMC", 1_000_000, 1), ("mombf MCMC", 2000, 1)],
        "mcmc10000": [("mombf MCMC", 50, 1)],
    }
    for problem, peers in longest.items():
        reached = np.inf
        for target in (0.005, 0.01, 0.015):
            mine = ours(problem, "g", seeds=3 if target == 0.005 else 8, target_error=target)
            seconds = np.mean([run["seconds"] for run in mine["runs"]])
            error = np.mean([largest_error(problem, run["inclusion"]) for run in mine["runs"]])
            reached = min(reached, seconds) if error <= GOAL else reached
            print(
                f"{problem}, target_error={target}: {seconds:.3f} s, {mine['megabytes']:.0f} MB, "
                f"largest error {error:.3f}"
            )
        for name, iterations, seeds in peers:
            runs = [peer(name, problem, iterations, seed) for seed in range(seeds)]
            if all(runs):
                seconds = np.mean([run["seconds"] for run in runs])
                error = np.mean([largest_error(problem, run["inclusion"]) for run in runs])
                print(
                    f"  {name}, {iterations:,} iterations: {seconds:.1f} s, "
                    f"{runs[0]['megabytes']:.0f} MB, largest error {error:.3f}, "
                    f"{seconds * min(error / GOAL, 1) ** 2 / reached:.0f} times as long"
                )


def errors():
    for problem in REFERENCE:
        runs = ours(problem, "g", seeds=24)["runs"]
        inclusion, error = (np.array([run[key] for run in runs]) for key in ("inclusion", "error"))
        stated = np.sqrt((error**2).mean(axis=0))
        noisy = np.argsort(-stated)[:10]
        ratio = np.sqrt(np.mean(inclusion.var(axis=0, ddof=1)[noisy] / stated[noisy] ** 2))
        print(
            f"{problem}: spread between 24 seeds over stated error, ten noisiest terms: {ratio:.2f}"
        )


def large():
    side_by_side([200, 30, 0.6, 30], "g", [], method="enumerate")
    side_by_side([1000, 100_000, 0.6, 1], "JZS", [])
    side_by_side([1_000_000, 50, 0.6, 2], "JZS", [])


def first_call():
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty cache", "a later process"):
            found = ours("UScrime", "JZS", ONE_CORE | {"NUMBA_CACHE_DIR": cache}, warm=False)
            print(f"UScrime, first call, {state}: {found['runs'][0]['seconds']:.2f} s")


if __name__ == "__main__":
    every = (enumeration, logistic, sampling, first_call, errors, large, slow_peers)
    sections = {section.__name__.replace("_", "-"): section for section in every}
    for name in sys.argv[1:] or list(sections)[:4]:
        sections[name]()
