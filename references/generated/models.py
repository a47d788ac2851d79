"""Generated models, and the score of bft.evidence on one. `benchmarks.generated` runs many."""

import math
import time
from dataclasses import dataclass

import numpy as np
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

    @property
    def uncertainty(self) -> float:
        return TOLERANCE * len(self.parts)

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
    return score_of(generate(seed), seed)


def score_of(case, seed: int, idata=None) -> dict:
    """One model's outcome: "right", "wrong", "refused", "crashed", or "unchecked" for no truth."""
    row, start = {"seed": seed, "model": case.text}, time.process_time()
    try:
        result = bft.evidence(
            idata,
            model=case.model,
            potentials=case.potentials,
            sample_kwargs={"cores": 1},
            random_seed=seed,
            progressbar=False,
        )
    except Exception as error:
        # A refusal that only wraps an unexpected exception counts as a crash.
        wrapped = isinstance(error, bft.UnsupportedModelError) and error.__cause__ is not None
        outcome = "refused" if isinstance(error, bft.BFTestError) and not wrapped else "crashed"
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
    z = gap / math.hypot(result.error, case.uncertainty)
    right = abs(z) <= WRONG_ERRORS or abs(gap) <= WRONG_NATS
    return row | {
        "outcome": "right" if right else "wrong",
        "gap": gap,
        "error": result.error,
        "z": z,
    }
