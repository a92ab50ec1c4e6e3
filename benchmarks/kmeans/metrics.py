"""Twenty iterations under each metric with a full search, as multiples of Euclidean's time.

python -m benchmarks.kmeans.metrics [CASE ...]      # cases are named as in support/inputs.py
"""

from __future__ import annotations

import sys
import time

import numpy as np

from benchmarks.support.inputs import Case
from hpcluster import KMeans

CASES = "blobs:2e6:2:32 blobs:2e6:16:32 blobs:5e5:32:256 fashion:7e4:784:10 fashion:7e4:784:256"


def seconds(rows: np.ndarray, start: np.ndarray, metric: str) -> np.ndarray:
    """Of one search of all rows, and of one whole iteration; the least of three tries."""
    how = {"max_iter": 20, "tol": 0, "search": "full", "n_threads": 1}
    model, tries = KMeans(len(start), init=start, metric=metric, **how), []
    for _ in range(3):
        began = time.perf_counter()
        model.fit(rows)
        fitted = time.perf_counter()
        model.predict(rows)
        tries.append((time.perf_counter() - fitted, (fitted - began) / model.n_iter_))
    return np.min(tries, axis=0)


def main() -> None:
    print("each pair is the search, and then the whole iteration")
    for case in map(Case.parse, sys.argv[1:] or CASES.split()):
        rows = case.rows()
        start = rows[np.random.default_rng(0).choice(case.n, case.k, replace=False)]
        base = seconds(rows, start, "euclidean")
        cells = ["euclidean {:.0f} ms, {:.0f} ms".format(*1000 * base)]
        for metric in "cosine", "manhattan", "msd":
            cells.append("{} {:.1f}x, {:.1f}x".format(metric, *seconds(rows, start, metric) / base))
        print(case, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
