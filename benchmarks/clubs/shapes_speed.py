"""CLUBS|| on three rings beside fast_hdbscan, and on thousands of clusters on one and two ranks.

python -m benchmarks.clubs.shapes_speed rings
python -m benchmarks.clubs.shapes_speed crowds --clusters 5000 20000
python -m benchmarks.clubs.shapes_speed ranks
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.clubs import mixtures, shapes
from benchmarks.clubs.quality import header, line
from benchmarks.support import jobs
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


def ranks(args: argparse.Namespace) -> None:
    """Whole processes of one thread each. The start-up is the time of a tiny job."""
    with tempfile.TemporaryDirectory() as folder:
        tiny, crowd, workload = (Path(folder, it) for it in ("tiny.npy", "crowd.npy", "work.h5"))
        np.save(tiny, mixtures.crowd(4, args.dims, 100, 0.1, seed=0)[0])
        np.save(crowd, mixtures.crowd(args.clusters[0], args.dims, 200, 0.1, seed=0)[0])
        jobs.generate(workload, 30 * args.rows, 16)

        def seconds(path: Path, count: int) -> float:
            began = time.perf_counter()
            words = "clubs", path, "--threads", 1, "-o", Path(folder, "out.h5"), "--overwrite"
            jobs.run(jobs.command(*words, "--json", "--quiet", ranks=count))
            return time.perf_counter() - began

        seconds(crowd, 2), seconds(workload, 2)  # compiles
        starts = [min(seconds(tiny, count) for _ in range(2)) for count in (1, 2)]
        header("Input", "1 rank", "2 ranks", "Speed-up, start-up aside")
        for name, path in (f"{args.clusters[0]:,} clusters", crowd), ("The workload", workload):
            one, two = (seconds(path, count) for count in (1, 2))
            line(name, f"{one:.2f}", f"{two:.2f}", f"{(one - starts[0]) / (two - starts[1]):.2f}")


def main() -> None:
    tables = {table.__name__: table for table in (rings, crowds, ranks)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument(
        "--rows", type=int, default=10**6, help="of the rings; the workload has 30x"
    )
    parser.add_argument("--clusters", type=int, nargs="+", default=[5000])
    parser.add_argument("--dims", type=int, default=3)
    args = parser.parse_args()
    for name in args.tables:
        tables[name](args)


if __name__ == "__main__":
    main()
