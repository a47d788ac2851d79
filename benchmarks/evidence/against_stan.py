"""The time to reach R's accuracy, against bridge_sampler on a compiled Stan model.

Needs Debian's r-cran-rstan, r-cran-bridgesampling and r-cran-jsonlite. Neither side's time includes
sampling or compiling. Each of our calls gets a newly built model.
"""

import json
import subprocess
import time

import numpy as np
import xarray as xr

import pymc_bftest as bft
from benchmarks.evidence.draws import CACHE, paths_of_runs
from benchmarks.evidence.peers import HERE, has_r_package
from references import evidence as cases

RUNS = 8

PIMA = """
data { int n; int k; matrix[n, k] X; int y[n]; }
parameters { vector[k] beta; }
model {
  target += normal_lpdf(beta | 0, 10);
  target += bernoulli_logit_lpmf(y | X * beta);
}
"""
RADON = """
data { int n; int county[n]; vector[n] basement; vector[n] y; }
parameters { real mu_a; real<lower=0> sigma_a; vector[85] a; real b; real<lower=0> sigma_y; }
model {
  target += normal_lpdf(mu_a | 0, 10) + normal_lpdf(b | 0, 10);
  target += exponential_lpdf(sigma_a | 1) + exponential_lpdf(sigma_y | 1);
  target += normal_lpdf(a | mu_a, sigma_a);
  target += normal_lpdf(y | a[county] + b * basement, sigma_y);
}
"""


def stan_problems() -> dict:
    pima, radon = cases.pima_data(cases.PIMA_SMALL), cases.radon_data()
    n, k = pima["X"].shape
    houses = {"county": radon["county"], "basement": radon["floor"], "y": radon["log_radon"]}
    return {
        "pima_small": (PIMA, pima | {"n": n, "k": k}),
        "radon": (RADON, houses | {"n": len(houses["y"])}),
    }


def from_r(name: str, code: str, data: dict) -> dict[str, np.ndarray]:
    """For each method, a row a run: the estimate and its seconds."""
    CACHE.mkdir(exist_ok=True)
    request = {"code": code, "data": data, "runs": RUNS, "saved": str(CACHE / f"{name}.rds")}
    text = json.dumps(request, default=np.ndarray.tolist)
    output = subprocess.check_output(["Rscript", str(HERE / "stan.R")], input=text, text=True)
    return {method: np.array(rows) for method, rows in json.loads(output.splitlines()[-1]).items()}


def from_us(case, method: str, target_error: float | None) -> np.ndarray:
    rows = []
    for seed, path in enumerate(paths_of_runs(case, RUNS), start=1):
        idata, model = xr.load_datatree(path), case.build()
        start = time.perf_counter()
        result = bft.evidence(
            idata, model=model, method=method, target_error=target_error, random_seed=seed
        )
        rows.append((result.log_evidence, time.perf_counter() - start))
    return np.array(rows)


def main() -> None:
    if missing := [p for p in ("rstan", "bridgesampling", "jsonlite") if not has_r_package(p)]:
        print(f"Skipped: R lacks {', '.join(missing)}.")
        return
    for name, (code, data) in stan_problems().items():
        case = cases.CASES[name]

        def rmse(rows: np.ndarray, truth: float = case.log_evidence) -> float:
            return float(np.sqrt(np.mean((rows[:, 0] - truth) ** 2)))

        results = {f"R {method}": rows for method, rows in from_r(name, code, data).items()}
        accuracy = min(map(rmse, results.values()))
        for method in ("bridge", "auto"):
            results[f"{method}, to R's error"] = from_us(case, method, accuracy)
            results[f"{method}, default"] = from_us(case, method, None)
        print(name)
        for tool, rows in results.items():
            print(f"  {tool:22} RMSE {rmse(rows):.2g}  {np.median(rows[:, 1]):.3f} s")


main()
