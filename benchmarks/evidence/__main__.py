"""Error and time of bft.evidence and its peers, on the same draws of models with known evidence.

A case's gain is the smaller RMSE of R's two methods over ours (or over the truth's uncertainty, if
that is larger), capped at 100. The score is the geometric mean of the gains.
"""

import argparse
import runpy
import time
from collections import defaultdict

import numpy as np
import pandas as pd
import xarray as xr

import pymc_bftest as bft
from benchmarks.evidence.draws import paths_of_runs
from benchmarks.evidence.peers import Peers, why_absent
from references.evidence import CASES

LARGEST_GAIN = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases to run (default: all)")
    parser.add_argument(
        "--cases", action="append", default=[], help="another file that defines CASES"
    )
    parser.add_argument("--runs", type=int, default=8, help="independent MCMC runs for each case")
    parser.add_argument("--methods", nargs="*", default=["auto", "bridge"])
    parser.add_argument("--peers", nargs="*", default=["R"], choices=["R", "smc", "nautilus"])
    arguments = parser.parse_args()

    cases = dict(CASES)
    for path in arguments.cases:
        cases |= runpy.run_path(path)["CASES"]
    for reason in filter(None, map(why_absent, arguments.peers)):
        print(f"Skipped: {reason}.")
    peers = [peer for peer in arguments.peers if not why_absent(peer)]

    tables = []
    for name in arguments.names or cases:
        tables.append(
            summarise(cases[name], measure(cases[name], arguments.runs, arguments.methods, peers))
        )
        shown = tables[-1].drop(columns="z")
        print(f"\n{name}\n{shown.to_string(float_format='{:.3g}'.format, na_rep='')}", flush=True)
    print()
    everything = pd.concat(tables)
    for method in everything.index.unique().intersection(arguments.methods):
        rows = everything.loc[[method]]
        z = np.concatenate(rows["z"].tolist())
        print(
            f"{method}: score {np.exp(np.log(rows['gain']).mean()):.1f} on {rows['gain'].count()} "
            f"cases; {np.mean(z < 2):.1%} of {z.size} answers within 2 errors, the worst at "
            f"{z.max(initial=0):.1f}"
        )


def measure(case, runs: int, methods: list[str], peers: list[str]) -> dict[str, list]:
    """For each tool, a row a run: its actual error, its reported error and its seconds."""
    rows, others = defaultdict(list), Peers(case.build())
    for seed, path in enumerate(paths_of_runs(case, runs), start=1):
        idata = xr.load_datatree(path)
        for method in methods:
            model, start = case.build(), time.perf_counter()
            try:
                result = bft.evidence(
                    idata, model=model, method=method, random_seed=seed, progressbar=False
                )
                figures = result.log_evidence - case.log_evidence, result.error
            except bft.BFTestError:
                figures = np.nan, np.nan
            rows[method].append((*figures, time.perf_counter() - start))
        for peer in peers:
            for tool, (log_integral, seconds) in getattr(others, peer)(idata, seed).items():
                # The peers are given the prior's missing constant for free.
                error = log_integral - case.log_prior_mass - case.log_evidence
                rows[tool].append((error, np.nan, seconds))
    return rows


def summarise(case, rows: dict[str, list]) -> pd.DataFrame:
    table = {}
    for tool, runs in rows.items():
        frame = pd.DataFrame(runs, columns=["actual", "reported", "seconds"])
        table[tool] = {
            "answers": frame["actual"].count(),
            "rmse": np.sqrt((frame["actual"] ** 2).mean()),
            "reported": frame["reported"].mean(),
            "seconds": frame["seconds"].median(),
            "z": (frame["actual"].abs() / np.hypot(frame["reported"], case.uncertainty))
            .dropna()
            .to_numpy(),
        }
    summary = pd.DataFrame.from_dict(table, orient="index")
    from_r = summary.index.str.startswith("R ")
    gain = summary.loc[from_r, "rmse"].min() / np.maximum(summary["rmse"], case.uncertainty)
    return summary.assign(gain=gain.clip(upper=LARGEST_GAIN).mask(from_r))


main()
