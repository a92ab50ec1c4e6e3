"""The CLUBS‖ paper's comparison of CLUBS‖, k-means‖ and power iteration, as whole commands.

    python -m benchmarks.pic.three_methods [--rows 1e5 1e6 1e7] [--ranks 1 2]
    python -m benchmarks.pic.three_methods --shapes DATA     # power iteration on curved clusters

The workload is the paper's: 16 columns, 32 clusters and 10% noise. The adjusted Rand index is
taken over the rows that are not noise, since only CLUBS‖ can set noise aside.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from benchmarks.support import jobs
from hpcluster import PowerIterationClustering

SHAPES = "fcps/atom fcps/chainlink wut/circles sipu/jain sipu/spiral"


def agreement(path: Path, result: Path) -> float:
    with h5py.File(path) as given, h5py.File(result) as found:
        truth, labels = given["labels"][()], found["labels"][()]
    return adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])


def write_moons(path: Path) -> None:
    with h5py.File(path, "w") as file:
        file["data"], file["labels"] = make_moons(10**7, noise=0.05, random_state=0)


def run(path: Path, words: tuple[object, ...], ranks: int) -> tuple[float, str]:
    """The least seconds of two runs, and the rest of a line."""
    result = path.with_name("out.h5")
    command = jobs.command(*words, path, "--dataset", "data", "-o", result, ranks=ranks)
    runs = [
        jobs.run([*command, "--threads=1", "--overwrite", "--json", "--quiet"]) for _ in range(2)
    ]
    score = jobs.apart(agreement, path, result)
    seconds = min(facts["seconds"]["total"] for facts in runs)
    return seconds, f"{seconds:6.2f} s, {runs[1]['peak'] >> 20:5} MB, index {score:.3f}"


def compare(folder: Path, sizes: list[float], rank_counts: list[int]) -> None:
    for n in map(int, sizes):
        jobs.generate(path := folder / f"{n}.h5", n, 16)
        for words in ("clubs",), ("kmeans", "-k", 32), ("pic", "-k", 32):
            runs = [run(path, words, ranks) for ranks in rank_counts]
            for ranks, (seconds, line) in zip(rank_counts, runs, strict=True):
                speed_up = runs[0][0] / seconds
                print(
                    f"{n:>11,} {words[0]:7}{ranks:3} ranks {line}, speed-up {speed_up:.2f}",
                    flush=True,
                )


def shapes(folder: Path, data: Path) -> None:
    sets = {"moons": make_moons(1000, noise=0.05, random_state=0)}
    for name in SHAPES.split():
        sets[name] = [
            np.loadtxt(data / "battery" / f"{name}.{it}.gz") for it in ("data", "labels0")
        ]
    for name, (rows, truth) in sets.items():
        fits = (PowerIterationClustering(len(set(truth)), random_state=seed) for seed in range(10))
        scores = [adjusted_rand_score(truth, model.fit_predict(rows)) for model in fits]
        print(f"{name:15} least index of ten seeds {min(scores):.3f}", flush=True)
    jobs.apart(write_moons, path := folder / "moons.h5")
    print("10,000,000 points of two moons:", run(path, ("pic", "-k", 2), 1)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, nargs="+", default=[1e5, 1e6, 1e7])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--shapes", type=Path, metavar="DATA")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.shapes:
            return shapes(Path(folder), given.shapes)
        compare(Path(folder), given.rows, given.ranks)


if __name__ == "__main__":
    main()
