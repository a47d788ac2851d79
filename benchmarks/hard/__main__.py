"""CPU seconds to an error of 0.05 on hard models, for bft.evidence and its peers.

The peers' results are kept in a file, so a second run repeats only ours. Delete it to repeat all.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import xarray as xr

from benchmarks.evidence.draws import CACHE, paths_of_runs
from benchmarks.evidence.peers import Peers, why_absent
from benchmarks.hard.tools import TARGET_ERROR, TOOLS
from references.hard import PROBLEMS, Problem

SAMPLERS = ("nautilus", "pocomc")
ACCEPTED_ERROR = 1.1 * TARGET_ERROR
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(PROBLEMS)} (default: all)")
    parser.add_argument(
        "--tools", nargs="*", default=[*TOOLS, "R"], choices=[*TOOLS, "R"], help="to run"
    )
    parser.add_argument("--peer-python", default=sys.executable, help="one that has the peers")
    parser.add_argument("--kept", type=Path, default=CACHE / "hard.json", help="the peers' results")
    parser.add_argument("--cap", type=float, default=150, help="CPU seconds for each run")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    kept = json.loads(arguments.kept.read_text()) if arguments.kept.exists() else {}
    for name in arguments.names or PROBLEMS:
        problem, rows = PROBLEMS[name], {}
        for tool in [*TOOLS, "R"]:
            key = f"{name}, {tool}, seed {arguments.seed}"
            found = kept.get(key) or (
                measure(tool, problem, arguments) if tool in arguments.tools else {}
            )
            rows |= found
            if found and not tool.startswith("ours"):
                kept[key] = found
                arguments.kept.parent.mkdir(exist_ok=True)
                arguments.kept.write_text(json.dumps(kept, indent=1))
        print(f"\n{name}: {problem.dim} parameters, log evidence {problem.log_evidence}")
        print(summary(problem, rows), flush=True)


def measure(tool: str, problem: Problem, arguments: argparse.Namespace) -> dict[str, dict]:
    """A row of figures by name; none if the tool is not installed."""
    if tool == "R":
        return by_bridgesampling(problem, arguments.seed)
    rows, effort = run_once(tool, problem, arguments), 1
    # Only the last run's time counts, as if the right settings had been known.
    while tool == "pocomc" and rows and rows[tool].get("error", 0) > ACCEPTED_ERROR:
        effort *= 4
        rows = run_once(tool, problem, arguments, str(effort))
        rows[tool]["note"] = f"{effort} times the samples; {rows[tool].get('note', '')}".strip("; ")
    return rows


def run_once(tool: str, problem: Problem, arguments: argparse.Namespace, *effort: str) -> dict:
    python = arguments.peer_python if tool in SAMPLERS else sys.executable
    settings = [tool, problem.name, str(arguments.seed), str(arguments.cap), *effort]
    command = [python, "-m", "benchmarks.hard.tools", *settings]
    run = subprocess.run(command, env=os.environ | ONE_THREAD, capture_output=True, text=True)
    if run.returncode == -signal.SIGPROF:
        return {tool: {"seconds": arguments.cap, "note": "stopped at the cap"}}
    if not run.returncode:
        return {tool: json.loads(run.stdout.splitlines()[-1])}
    reason = (run.stderr.strip().splitlines() or [f"exit status {run.returncode}"])[-1]
    if reason.startswith("ModuleNotFoundError"):
        print(f"Skipped {tool}: {reason}.")
        return {}
    return {tool: {"note": reason[:90]}}


def by_bridgesampling(problem: Problem, seed: int) -> dict[str, dict]:
    if reason := why_absent("R"):
        print(f"Skipped: {reason}.")
        return {}
    idata = xr.load_datatree(paths_of_runs(problem, seed)[-1])
    results = Peers(problem.build()).R(idata, seed)
    return {
        name: {"seconds": seconds, "value": value} for name, (value, seconds) in results.items()
    }


def summary(problem: Problem, rows: dict[str, dict]) -> str:
    columns = ["seconds", "value", "error", "note"]
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=columns)
    table["value"] -= problem.log_evidence
    table.columns = ["seconds", "actual error", "stated error", "note"]
    text = table.to_string(float_format="{:.3g}".format, na_rep="")
    # A run that was stopped, or that missed the error, would have needed longer.
    reached = table["actual error"].abs() <= 3 * TARGET_ERROR
    reached &= table["stated error"] <= ACCEPTED_ERROR
    peers = table["seconds"].reindex(SAMPLERS).dropna()
    if not len(peers) or not reached.get("ours"):
        return text
    best = peers.idxmin()
    ratio, bound = peers[best] / table["seconds"]["ours"], "at least " * (not reached[best])
    return f"{text}\n{best}, the quicker peer, needs {bound}{ratio:.1f} times as long"


main()
