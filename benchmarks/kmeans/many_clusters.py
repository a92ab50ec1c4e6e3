"""From rows to labels for many clusters: each library's time and inertia, on one thread.

    python -m benchmarks.kmeans.many_clusters rows.npy:1000 rows.npy:20000 --plot OUT.png

Each contender runs in its own process, after a warm-up, on rows that are already in memory. A
peer's inertia is that of its own labels.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

from benchmarks.support.inputs import Case

CONTENDERS = "SuperKMeans", "faiss", "normal", "quick"


def fit(name: str, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    if name == "SuperKMeans":
        from superkmeans import SuperKMeans

        model = SuperKMeans(k, rows.shape[1], hierarchical=True, n_threads=1)
        centers = model.train(rows)
        return centers, model.assign_training_points(rows, centers)
    if name == "faiss":
        import faiss
        from faiss.contrib.clustering import two_level_clustering

        quiet = {"verbose": False, "min_points_per_centroid": 1}
        centers = two_level_clustering(rows, round(k**0.5), k, **quiet)[0]
        return centers, faiss.knn(rows, centers, 1)[1][:, 0]
    from hpcluster import KMeans

    model = KMeans(k, effort=name, random_state=0, n_threads=1).fit(rows)
    return model.cluster_centers_, model.labels_


def time_one(name: str, case: Case) -> None:
    rows = case.rows()
    fit(name, rows[:30_000], 2000 if name in CONTENDERS[2:] else 100)
    began = time.perf_counter()
    centers, labels = fit(name, rows, case.k)
    seconds, inertia = time.perf_counter() - began, 0.0
    for part in np.array_split(np.arange(len(rows)), 100):
        inertia += np.square(rows[part] - centers[labels[part]], dtype=float).sum()
    print(json.dumps([seconds, inertia]))


def plot(table: dict[str, dict[str, list[float]]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    labels = {"faiss": "faiss, two levels", "SuperKMeans": "SuperKMeans, hierarchical"}
    for name, marker in zip(CONTENDERS, "s^oD", strict=True):
        points = [np.divide(it[name], it["normal"]) for it in table.values() if name in it]
        if points:
            times, inertias = np.transpose(points)
            axes.scatter(
                times,
                100 * (inertias - 1),
                marker=marker,
                label=labels.get(name, f"hpcluster, {name}"),
            )
    axes.set(
        xscale="log", xlabel="time, over that of hpcluster's default", ylabel="inertia above it (%)"
    )
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "cases", nargs="+", help="ROWS.npy:K, or as in benchmarks/support/inputs.py"
    )
    parser.add_argument("--only", default=",".join(CONTENDERS))
    parser.add_argument(
        "--faiss-up-to", type=int, default=10_000, help="the k past which it is slow"
    )
    parser.add_argument("--plot")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.one:
        return time_one(asked.one, Case.parse(asked.cases[0]))
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    names, table = asked.only.split(","), {}
    print("| Case | " + " | ".join(names) + " |\n" + "|---" * (len(names) + 1) + "|")
    for text in asked.cases:
        found = table[text] = {}
        for name in names:
            if name != "faiss" or Case.parse(text).k <= asked.faiss_up_to:
                words = [sys.executable, "-m", __spec__.name, "--one", name, text]
                done = subprocess.run(words, env=os.environ | one_thread, stdout=subprocess.PIPE)
                if not done.returncode:  # faiss fails where a group is too small for one centre
                    found[name] = json.loads(done.stdout.splitlines()[-1])
        cells = ["{:.2f} s, {:.6g}".format(*found[it]) if it in found else "–" for it in names]
        print(f"| {Case.parse(text)} | " + " | ".join(cells) + " |", flush=True)
    if asked.plot:
        plot(table, asked.plot)


if __name__ == "__main__":
    main()
