"""CLUBS|| on three rings beside fast_hdbscan, and on thousands of clusters.

python -m benchmarks.clubs.shapes_speed rings
python -m benchmarks.clubs.shapes_speed crowds --clusters 5000 20000
"""

from __future__ import annotations

import argparse
import time

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.clubs import mixtures, shapes
from benchmarks.clubs.quality import header, line
from hpcluster import CLUBS


def timed(estimator: object, rows: np.ndarray, truth: np.ndarray, repeats: int = 1) -> tuple:
    """The least seconds, the clusters found, and the ARI of the rows that are no noise."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        labels = estimator.fit_predict(rows)
        seconds.append(time.perf_counter() - began)
    score = adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])
    return f"{min(seconds):.2f}", labels.max() + 1, f"{score:.3f}"


def rings(args: argparse.Namespace) -> None:
    from fast_hdbscan import HDBSCAN

    rows, truth = shapes.draw("concentric rings", 0, args.rows)
    header("Method", "Seconds", "Clusters", "ARI")
    for name, estimator, repeats in (
        ("CLUBS‖", CLUBS(), 3),
        ("fast_hdbscan", HDBSCAN(min_cluster_size=args.rows // 100, min_samples=10), 1),
    ):
        estimator.fit(rows[: args.rows // 10])  # compiles
        line(name, *timed(estimator, rows, truth, repeats))


def crowds(args: argparse.Namespace) -> None:
    CLUBS().fit(mixtures.crowd(600, args.dims, 100, 0.1, seed=0)[0])
    header("Clusters of 200 rows", "Seconds", "Found", "ARI")
    for k in args.clusters:
        line(f"{k:,}", *timed(CLUBS(), *mixtures.crowd(k, args.dims, 200, 0.1, seed=k)))


def main() -> None:
    tables = {table.__name__: table for table in (rings, crowds)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--rows", type=int, default=10**6, help="of the rings")
    parser.add_argument("--clusters", type=int, nargs="+", default=[5000])
    parser.add_argument("--dims", type=int, default=3)
    args = parser.parse_args()
    for name in args.tables:
        tables[name](args)


if __name__ == "__main__":
    main()
