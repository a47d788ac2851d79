"""Seconds for the first bft.evidence in a new process with empty compile caches, and a second.

PyMC, the package, the model and the draws are loaded before the clock starts. The modules that the
package loads on first use are counted.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time

import pandas as pd
import xarray as xr

import pymc_bftest as bft
from benchmarks.evidence.draws import paths_of_runs
from references.evidence import CASES


def time_two_calls(case, method: str) -> None:
    idata = xr.load_datatree(paths_of_runs(case, 1)[0])
    for _ in range(2):
        model, start = case.build(), time.perf_counter()
        try:
            bft.evidence(idata, model=model, method=method, random_seed=1, progressbar=False)
        except bft.BFTestError:
            print("nan")
        else:
            print(time.perf_counter() - start)


def in_new_process(name: str, method: str, extra: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as empty:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty}
        command = [sys.executable, "-m", __spec__.name, "--child", name, method, *extra]
        output = subprocess.check_output(command, env=os.environ | caches, text=True)
    return list(map(float, output.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", help="a file that defines CASES, in place of the built-in ones")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    cases = runpy.run_path(arguments.cases)["CASES"] if arguments.cases else CASES
    if arguments.child:
        time_two_calls(cases[arguments.child[0]], arguments.child[1])
        return
    extra = ["--cases", arguments.cases] if arguments.cases else []
    rows = {}
    for name, case in cases.items():
        paths_of_runs(case, 1)
        rows[name] = [
            t for method in ("auto", "bridge") for t in in_new_process(name, method, extra)
        ]
    columns = ["auto first", "auto again", "bridge first", "bridge again"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    print(pd.concat([table, table.agg(["median", "max"])]).round(2).to_string())


main()
