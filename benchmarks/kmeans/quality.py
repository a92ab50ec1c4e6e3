"""How often the default fit lands within 0.2% of the best known inertia, beside scikit-learn.

    python -m benchmarks.kmeans.quality BATTERY_FOLDER

The folder is a copy of Gagolewski's clustering-data-v1. The best known inertia is the least of
all runs here and of Lloyd started from the true classes' means.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np
import sklearn.cluster

import hpcluster

SETS = ("s1", "s3", "a1", "a3", "d31", "unbalance", "birch1")
GENERATED = ((100_000, 64, 200), (100_000, 256, 500), (400_000, 32, 300))


def compare(
    name: str, rows: np.ndarray, truth: np.ndarray, seeds: range, peer_seeds: range
) -> None:
    means = np.array([rows[truth == label].mean(axis=0) for label in np.unique(truth)])
    k = len(means)
    reference = hpcluster.KMeans(k, init=means, tol=0).fit(rows).inertia_
    began = time.perf_counter()
    ours = np.array([hpcluster.KMeans(k, random_state=seed).fit(rows).inertia_ for seed in seeds])
    seconds = (time.perf_counter() - began) / len(seeds)
    theirs = np.array(
        [sklearn.cluster.KMeans(k, random_state=seed).fit(rows).inertia_ for seed in peer_seeds]
    )
    best = min(reference, *ours, *theirs)
    cells = [
        f"{np.sum(found <= 1.002 * best)} of {len(found)} | {100 * (found.mean() / best - 1):.2f}%"
        for found in (ours, theirs)
        if len(found)
    ]
    print(f"| {name} | {k} | {seconds:.3f} | " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("battery", type=Path)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--peer-seeds", type=int, default=20)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    print("| Set | k | Seconds | Hits | Mean excess | scikit-learn's hits | Its mean excess |")
    print("|---" * 7 + "|")
    for name in SETS:
        rows = np.loadtxt(args.battery / "sipu" / f"{name}.data.gz")
        truth = np.loadtxt(args.battery / "sipu" / f"{name}.labels0.gz")
        compare(name, rows, truth, seeds, seeds[: args.peer_seeds])
    rng = np.random.default_rng(args.first_seed)
    for n, d, k in GENERATED:
        truth = rng.choice(k, n, p=rng.dirichlet(np.full(k, 4.0)))  # of unequal sizes
        rows = rng.uniform(200, 1800, (k, d))[truth]
        rows += rng.uniform(20, 60, (k, d))[truth] * rng.standard_normal((n, d))
        name = f"generated, {n:,} × {d}"
        compare(name, rows.astype(np.float32), truth, seeds[:20], seeds[: args.peer_seeds // 10])


if __name__ == "__main__":
    main()
