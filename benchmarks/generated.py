"""Runs bft.evidence, with its defaults, on generated models, and scores it against their truths.

python -m benchmarks.generated 1000 --seed 5000
"""

import argparse
import json
import logging
import warnings
from pathlib import Path

import joblib
import pandas as pd

from references.generated import models, modes


def _quietly(seed: int, multimodal: bool) -> dict:
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        return (modes if multimodal else models).score(seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0, help="that of the first model")
    parser.add_argument("--modes", action="store_true", help="large models with several modes")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--log", type=Path, help="a file that gets a line of JSON for each model")
    arguments = parser.parse_args()
    seeds, rows = range(arguments.seed, arguments.seed + arguments.count), []
    run = joblib.Parallel(arguments.cores, return_as="generator_unordered")
    for row in run(joblib.delayed(_quietly)(seed, arguments.modes) for seed in seeds):
        rows.append(row)
        if row["outcome"] != "right":
            print(row, flush=True)
        if arguments.log:
            with arguments.log.open("a") as log:
                print(json.dumps(row), file=log)
    table = pd.DataFrame(rows, columns=["outcome", "z", "error", "seconds"])
    answered = table.dropna(subset="z")
    print(table["outcome"].value_counts().to_string())
    print(f"Within 2 errors: {(answered['z'].abs() <= 2).mean():.1%} of {len(answered)} answers")
    print(answered[["error", "seconds"]].quantile([0.5, 0.9, 0.99]).to_string())


if __name__ == "__main__":
    main()
