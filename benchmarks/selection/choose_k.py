"""-k 2:30 on generated rows, beside a scikit-learn loop that fits and scores the same counts.

    python -m benchmarks.selection.choose_k [--rows 1000000] [--dims 16] [--clusters 12] [--cores 1]

The loop's silhouette uses a sample of 3,000 rows, as ours does. `--every 4` runs only every
fourth count of the loop, and scales its time up.
"""

from __future__ import annotations

import argparse
import time

from sklearn import cluster, metrics
from threadpoolctl import threadpool_limits

from hpcluster import KMeans
from hpcluster.store.workload import Workload

COUNTS = range(2, 31)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "rows": 10**6,
        "dims": 16,
        "clusters": 12,
        "cores": 1,
        "every": 1,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--noise", type=float, default=0.1)
    given = parser.parse_args()
    rows = Workload(given.rows, given.dims, given.clusters, given.noise, 0).read(0, given.rows)
    KMeans("2:3", n_threads=given.cores).fit(rows)
    began = time.perf_counter()
    model = KMeans(COUNTS, random_state=0, n_threads=given.cores).fit(rows)
    ours = time.perf_counter() - began
    print(f"hpcluster: {ours:.2f} s, chose k = {model.n_clusters_} of {given.clusters}", flush=True)

    counts, fitting, began = COUNTS[:: given.every], 0.0, time.perf_counter()
    with threadpool_limits(given.cores):
        for k in counts:
            fitting -= time.perf_counter()
            labels = cluster.KMeans(k, random_state=0).fit_predict(rows)
            fitting += time.perf_counter()
            metrics.calinski_harabasz_score(rows, labels)
            metrics.davies_bouldin_score(rows, labels)
            metrics.silhouette_score(rows, labels, sample_size=3000, random_state=0)
    scale = len(COUNTS) / len(counts)
    theirs, fitting = (time.perf_counter() - began) * scale, fitting * scale
    print(
        f"scikit-learn: {theirs:.1f} s, {theirs / ours:.1f}x; its fits alone {fitting / ours:.1f}x"
    )


if __name__ == "__main__":
    main()
