"""Documents: the quality of the defaults, and the movie experiment of J. Fernández González's
"Mastering Concurrency Programming with Java 9", serial against parallel.

    python -m benchmarks.kmeans.documents DATA    # the folder of public sets; see data/README.md
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import cluster, metrics

from benchmarks.support import jobs
from hpcluster import KMeans
from hpcluster.core.parallel import Group
from hpcluster.store.inputs.open import InputOptions, open_input

SEEDS = range(10)


def read(path: Path, scratch: str) -> sparse.csr_matrix:
    with open_input([str(path)], InputOptions(scratch=scratch), Group()) as source:
        *arrays, shape = source.read(0, source.n_samples)
    return sparse.csr_matrix(tuple(np.array(array) for array in arrays), shape)


def quality(data: Path, scratch: str) -> None:
    news, movies = data / "text" / "bbc.jsonl", data / "movies" / "movies.data"
    truth = [json.loads(line)["label"] for line in news.read_text(encoding="utf-8").splitlines()]
    articles, plots = read(news, scratch), read(movies, scratch)
    for name, model in ("hpcluster", KMeans(metric="cosine")), ("scikit-learn", cluster.KMeans()):
        scores, largest = [], []
        for seed in SEEDS:
            labels = model.set_params(n_clusters=5, random_state=seed).fit_predict(articles)
            scores.append(metrics.adjusted_rand_score(truth, labels))
            largest.append(np.bincount(model.set_params(n_clusters=20).fit_predict(plots)).max())
        print(
            f"{name}: BBC adjusted Rand index {np.mean(scores):.3f} ({min(scores):.3f} to "
            f"{max(scores):.3f}); largest movie cluster {min(largest)} to {max(largest)}"
        )


def milliseconds(model: KMeans, rows: sparse.csr_matrix) -> float:
    times = []
    for _ in range(10):
        began = time.perf_counter()
        model.fit(rows)
        times.append(time.perf_counter() - began)
    return 1000 * min(times)


def experiment(data: Path, scratch: str, cores: int) -> None:
    path, result = data / "movies" / "movies.data", Path(scratch, "movies.h5")
    rows = read(path, scratch)
    print(f" k  seed  iterations  serial ms  {cores} threads ms  {cores} ranks ms  same bits")
    for seed in 1, 13:
        for k in 5, 10, 15, 20:
            model = KMeans(k, init="random", n_init=1, tol=0, random_state=seed)
            serial = milliseconds(model.set_params(n_threads=1), rows)
            threaded = milliseconds(model.set_params(n_threads=cores), rows)
            words = "kmeans", path, "-k", k, "--seed", seed, "--metric", "euclidean", "--tol", 0
            words += "--init", "random", "-o", result, "--overwrite", "--json", "--quiet"
            facts = jobs.run(jobs.command(*words, ranks=cores), 300)
            # A new process also loads its kernels in this time.
            ranked = 1000 * (facts["seconds"]["seeding"] + facts["seconds"]["iterating"])
            same = np.array_equal(KMeans.load(result).cluster_centers_, model.cluster_centers_)
            times = f"{serial:11.1f}{threaded:14.1f}{ranked:12.0f}"
            print(f"{k:2}{seed:6}{model.n_iter_:12}{times}  {same}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cores", type=int, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        quality(given.data, scratch)
        experiment(given.data, scratch, given.cores)


if __name__ == "__main__":
    main()
