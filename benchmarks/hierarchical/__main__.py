"""Evidence of hierarchical Gaussian models without draws: python -m benchmarks.hierarchical."""

import argparse

from benchmarks.hierarchical.parts import PARTS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    for part in parser.parse_args().only:
        PARTS[part]()
