"""Runs bft.evidence, with its defaults, on generated models, and scores it against their truths.

python -m references.generated.models 1000 --seed 5000
"""

import argparse
import json
import logging
import math
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pymc as pm

import pymc_bftest as bft
from references.generated import blocks
from references.generated.integrals import TOLERANCE

#: An answer is wrong if it is beyond both this many errors and this many nats.
WRONG_ERRORS, WRONG_NATS = 4, 0.002


@dataclass(frozen=True)
class Generated:
    text: str
    model: pm.Model
    potentials: dict[str, str]
    parts: list[blocks.Part]

    def truth(self) -> float:
        return sum(part.truth() for part in self.parts)


def generate(seed: int) -> Generated:
    rng = np.random.default_rng(seed)
    makers = [
        lambda: [blocks.regression(rng)],
        lambda: [blocks.regression(rng), blocks.regression(rng, plain=True)],
        lambda: [blocks.regression(rng, plain=True) for _ in range(rng.integers(3, 7))],
        lambda: [blocks.many_means(rng)],
        lambda: [blocks.hierarchy(rng)],
        lambda: [blocks.change_point(rng)],
        lambda: [blocks.proportions(rng)],
    ]
    parts = rng.choice(makers, p=[0.58, 0.1, 0.05, 0.1, 0.07, 0.05, 0.05])()
    with pm.Model(model=None) as model:
        for i, part in enumerate(parts):
            part.build(f"part{i}_")
    roles = {p.name: p.name.rpartition("_")[2] for p in model.potentials}
    return Generated(" | ".join(part.text for part in parts), model, roles, parts)


def score(seed: int) -> dict:
    """One model's outcome: "right", "wrong", "refused", "crashed", or "unchecked" for no truth."""
    case = generate(seed)
    row, start = {"seed": seed, "model": case.text}, time.process_time()
    try:
        result = bft.evidence(
            case.model,
            potentials=case.potentials,
            sample_kwargs={"cores": 1},
            random_seed=seed,
            progressbar=False,
        )
    except Exception as error:
        # A failure that was only dressed as a refusal counts as a crash.
        dressed = isinstance(error, bft.UnsupportedModelError) and error.__cause__ is not None
        outcome = "refused" if isinstance(error, bft.BFTestError) and not dressed else "crashed"
        return row | {
            "outcome": outcome,
            "seconds": time.process_time() - start,
            "how": repr(error),
        }
    row |= {"seconds": time.process_time() - start, "how": result.description}
    try:
        gap = result.log_evidence - case.truth()
    except ArithmeticError:
        return row | {"outcome": "unchecked"}
    z = gap / math.hypot(result.error, TOLERANCE * len(case.parts))
    right = abs(z) <= WRONG_ERRORS or abs(gap) <= WRONG_NATS
    return row | {
        "outcome": "right" if right else "wrong",
        "gap": gap,
        "error": result.error,
        "z": z,
    }


def _quietly(seed: int) -> dict:
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        return score(seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0, help="that of the first model")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--log", type=Path, help="a file that gets a line of JSON for each model")
    arguments = parser.parse_args()
    seeds, rows = range(arguments.seed, arguments.seed + arguments.count), []
    run = joblib.Parallel(arguments.cores, return_as="generator_unordered")
    for row in run(map(joblib.delayed(_quietly), seeds)):
        rows.append(row)
        if row["outcome"] != "right":
            print(row, flush=True)
        if arguments.log:
            with arguments.log.open("a") as log:
                print(json.dumps(row), file=log)
    table = pd.DataFrame(rows)
    answered = table.dropna(subset="z")
    print(table["outcome"].value_counts().to_string())
    print(f"Within 2 errors: {(answered['z'].abs() <= 2).mean():.1%} of {len(answered)} answers")
    print(answered[["error", "seconds"]].quantile([0.5, 0.9, 0.99]).to_string())


if __name__ == "__main__":
    main()
