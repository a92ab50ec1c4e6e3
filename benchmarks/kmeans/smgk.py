"""The accuracy comparison of the SMGK-means paper, on the original files, over twenty seeds.

    python -m benchmarks.kmeans.smgk DATA    # the folder of public sets; see data/README.md

Accuracy is the share of rows in the right class, under the best matching of clusters to classes.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from hpcluster import KMeans

SMGK = {"metric": "msd", "init": "maxmin", "search": "grid"}
METHODS = {
    "k-means, random start": {"init": "random"},
    "k-means++": {"init": "k-means++"},
    "hpcluster's default": {},
    "SMGK-means": SMGK,
    "SMGK-means, θ = 0.5": SMGK | {"theta": 0.5},
    "maxmin alone": {"init": "maxmin"},
    "MSD alone, from k-means++": {"metric": "msd", "init": "k-means++"},
}


def accuracy(truth: np.ndarray, labels: np.ndarray) -> float:
    table = contingency_matrix(truth, labels)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(truth)


def main() -> None:
    folder = Path(sys.argv[1], "uci")
    glass = np.loadtxt(folder / "glass.data", delimiter=",")
    abalone = np.loadtxt(folder / "abalone.data", str, delimiter=",")
    aggregation = np.loadtxt(folder / "Aggregation.txt")
    sets = (
        (glass[:, 1:-1], glass[:, -1]),
        (abalone[:, 1:].astype(float), abalone[:, 0]),
        (aggregation[:, :2], aggregation[:, 2]),
    )
    print(f"{'':26}  glass  abalone  Aggregation   mean")
    for name, given in METHODS.items():
        means = []
        for rows, truth in sets:
            fits = (
                KMeans(len(set(truth)), n_init=1, random_state=seed, **given) for seed in range(20)
            )
            means.append(np.mean([accuracy(truth, model.fit_predict(rows)) for model in fits]))
        print(f"{name:26}{means[0]:7.3f}{means[1]:9.3f}{means[2]:13.3f}{np.mean(means):7.3f}")


if __name__ == "__main__":
    main()
