"""MM-NSDE on GBM1, from a cold start: its MISE, its two modes and the time that it took.

    python benchmarks/mmnsde_gbm1.py [--seed N]

The clock covers the import of torch, the simulation, the training and the measurement. Nothing is
saved or reused. The exit status is 1 if a target is missed.
"""

import argparse
import time

import numpy as np
from scipy.signal import find_peaks
from verdicts import report

from fincli.research.studies.mmnsde import cases, measures, study
from fincli.research.studies.mmnsde.processes import AHEAD, SWITCHING
from fincli.research.studies.mmnsde.recipe import Recipe


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed

    start = time.perf_counter()
    case = cases.simulated("GBM1", seed)
    arrays, scores = study.trial(case, "mmnsde", Recipe(), seed, "cpu")
    seconds = time.perf_counter() - start
    floor = study.trial(case, study.FLOOR, Recipe(), seed, "cpu").facts["mise"]

    process, ends = SWITCHING["GBM1"], arrays["sample"][:, -1]
    regimes = process.first, process.second
    true = np.array([AHEAD * (each.yearly / 365 - each.sigma**2 / 2) for each in regimes])
    grid, density = measures.density(ends / ends.std())
    modes = grid[find_peaks(density, prominence=0.05)[0]] * ends.std()
    found = len(modes) == 2 and np.abs(modes - true).max() < 0.03
    share, mise = (ends < true.mean()).mean(), scores["mise"]
    rows = [
        ("MISE", f"{mise:.4f} (floor {floor:.4f})", "0.005", mise <= 0.005),
        ("modes of the log return", modes.round(2), true.round(2), found),
        ("their weights", f"{share:.1%}, {1 - share:.1%}", "80%, 20%", abs(share - 0.8) < 0.03),
        ("time", f"{seconds:.0f} s", "120 s", seconds < 120),
    ]
    return report(rows)


if __name__ == "__main__":
    raise SystemExit(main())
