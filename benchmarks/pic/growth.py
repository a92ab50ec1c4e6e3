"""How the time of power iteration grows with the number of clusters, on one thread.

python -m benchmarks.pic.growth [--rows 300000] [-k 100 200 500 1000 2000]
"""

from __future__ import annotations

import argparse
import time

import numpy as np
from sklearn.metrics import adjusted_rand_score

from hpcluster import PowerIterationClustering


def measure(n: int, k: int) -> tuple[float, float]:
    """The seconds of a fit to k unit Gaussians in 8 columns, and its adjusted Rand index."""
    rng, truth = np.random.default_rng(0), np.arange(n) % k
    rows = rng.normal(0, 8, (k, 8))[truth] + rng.normal(size=(n, 8))
    began = time.perf_counter()
    labels = PowerIterationClustering(k, random_state=0, n_threads=1).fit_predict(rows)
    return time.perf_counter() - began, adjusted_rand_score(truth, labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("-k", type=int, nargs="+", default=[100, 200, 500, 1000, 2000])
    asked = parser.parse_args()
    for k in 50, 120:  # loads the kernels of both methods
        measure(40_000, k)
    print("| k | Seconds | Milliseconds a cluster | Index |\n|---|---|---|---|")
    for k in asked.k:
        seconds, index = measure(asked.rows, k)
        print(f"| {k:,} | {seconds:.2f} | {1000 * seconds / k:.1f} | {index:.3f} |", flush=True)


if __name__ == "__main__":
    main()
