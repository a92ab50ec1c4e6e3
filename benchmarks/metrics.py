"""Twenty iterations under each metric with a full search, as multiples of Euclidean's time.

python benchmarks/metrics.py [CASE ...]      # cases are named as in inputs.py
"""

from __future__ import annotations

import sys
import time

import numpy as np
from inputs import Case

from hpcluster import KMeans

CASES = "blobs:2e6:2:32 blobs:2e6:16:32 blobs:5e5:32:256 fashion:7e4:784:10 fashion:7e4:784:256"


def seconds_per_pass(rows: np.ndarray, start: np.ndarray, metric: str) -> float:
    model = KMeans(len(start), init=start, max_iter=20, tol=0, metric=metric, search="full")
    model.set_params(n_threads=1).fit(rows[: 4 * len(start)])
    began = time.perf_counter()
    model.fit(rows)
    return (time.perf_counter() - began) / (model.n_iter_ + 1)


def main() -> None:
    for case in map(Case.parse, sys.argv[1:] or CASES.split()):
        rows = case.rows()
        start = rows[np.random.default_rng(0).choice(case.n, case.k, replace=False)]
        base = seconds_per_pass(rows, start, "euclidean")
        ratios = [
            f"{metric} {seconds_per_pass(rows, start, metric) / base:.1f}x"
            for metric in ("cosine", "manhattan", "msd")
        ]
        print(f"{case}: euclidean {1000 * base:.0f} ms a pass, {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
