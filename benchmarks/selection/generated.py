"""``python -m benchmarks.selection.generated N --seed S``: `select` on N random small problems."""

import argparse
from collections import Counter

import numpy as np

import pymc_bftest as bft
from references.generated.selections import FLOOR, compare, generate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments, verdicts, close = parser.parse_args(), Counter(), []
    for number in range(arguments.count):
        case = generate([arguments.seed, number])
        try:
            table = compare(case, number)
            verdict = "wrong" if table["wrong"].any() else "right"
            detail = "\n" + table[table["wrong"]].to_string()
            noisy = table[table["error"] > FLOOR / 4]
            close += list(noisy["gap"].abs() <= 2 * noisy["error"])
        except bft.BFTestError as error:
            verdict, detail = "refused", str(error)
        except Exception as error:
            verdict, detail = "crashed", repr(error)
        verdicts[verdict] += 1
        if verdict != "right":
            print(f"{number} {verdict}: {case.words}: {detail}", flush=True)
    print(", ".join(f"{verdicts[v]} {v}" for v in ("right", "wrong", "refused", "crashed")))
    if close:
        print(f"{np.mean(close):.1%} of {len(close)} Monte Carlo figures are within two errors")
    raise SystemExit(bool(verdicts["wrong"] or verdicts["crashed"]))


if __name__ == "__main__":
    main()
