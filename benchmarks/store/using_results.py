"""`compare` against scikit-learn, `members` against `predict`, and the commands' memory.

    python -m benchmarks.store.using_results compare --labels 1e8 --folder DIR
    python -m benchmarks.store.using_results members --rows 1e7 --folder DIR
    python -m benchmarks.store.using_results export --labels 1e8 --folder DIR

Inputs are made in the folder unless they are there; `--make` only makes them. Times are those of
whole commands, and scikit-learn's is that of `adjusted_rand_score` alone, on labels in memory.
"""

import argparse
import time
from pathlib import Path

import h5py
import numpy as np

from benchmarks.support import jobs


def make_result(path: Path, n: int, k: int, share_changed: float) -> None:
    """The same random labels each time, with a share of them drawn again."""
    from hpcluster.model import Model
    from hpcluster.result import Result
    from hpcluster.source import Description
    from hpcluster.store.outputs.output import Output
    from hpcluster.store.outputs.result_writer import write_labels

    rng = np.random.default_rng(0)
    labels = rng.integers(k, size=n, dtype=np.int32)
    changed = rng.integers(n, size=int(n * share_changed))
    labels[changed] = rng.integers(k, size=len(changed))
    model = Model("kmeans", rng.random((k, 2)), np.bincount(labels, minlength=k), 0.0, 1, True)
    about = Description(image_shape=(n // 10_000, 10_000))
    write_labels(Output(path), Result(model, about, n), labels)


def results(asked: argparse.Namespace) -> list[Path]:
    n = int(asked.labels) // 10_000 * 10_000
    paths = [asked.folder / f"{name}-{n}-{asked.k}.h5" for name in "ab"]
    for path, share_changed in zip(paths, (0, 0.2), strict=True):
        if not path.exists():
            jobs.apart(make_result, path, n, asked.k, share_changed)
    return paths


def timed(name: str, *words: object) -> dict:
    began = time.perf_counter()
    facts = jobs.run(jobs.command(*words, "--json", "--quiet"))
    facts["wall"] = time.perf_counter() - began
    print(f"{name:<28}{facts['wall']:8.2f} s {facts['peak'] / 2**20:8.0f} MiB", flush=True)
    return facts


def rival(paths: list[Path]) -> tuple[float, float]:
    from sklearn.metrics import adjusted_rand_score

    with h5py.File(paths[0]) as one, h5py.File(paths[1]) as other:
        a, b = one["labels"][()], other["labels"][()]
    began = time.perf_counter()
    return adjusted_rand_score(a, b), time.perf_counter() - began


def compare(asked: argparse.Namespace) -> None:
    paths = results(asked)
    if not asked.make:
        ours = timed("compare", "compare", *paths, "--memory", asked.memory)
        ari, seconds = jobs.apart(rival, paths)
        print(f"{'scikit-learn':<28}{seconds:8.2f} s")
        print(f"{seconds / ours['wall']:.1f} times as fast; ARI {ours['ari']!r} and {ari!r}")


def export(asked: argparse.Namespace) -> None:
    result = results(asked)[0]
    for ending in [] if asked.make else asked.endings.split(","):
        output = "-o", asked.folder / f"labels.{ending}", "--overwrite"
        timed(f"export to .{ending}", "export", result, *output, "--memory", asked.memory)


def members(asked: argparse.Namespace) -> None:
    n = int(asked.rows)
    rows, fit = (asked.folder / f"{name}-{n}-{asked.dims}.h5" for name in ("rows", f"fit{asked.k}"))
    jobs.generate(rows, n, asked.dims)
    if not fit.exists():
        timed("fit", "kmeans", rows, "-k", asked.k, "--init", "random", "--max-iter", 3, "-o", fit)
    given = fit, rows, "--memory", asked.memory, "--overwrite", "-o"
    predict = "predict", *given, asked.folder / "predicted.h5", "--no-sample"
    nearest = "members", *given, asked.folder / "members.csv", "--nearest", 10
    rounds = [
        (timed("predict --no-sample", *predict)["wall"], timed("members", *nearest)["wall"])
        for _ in range(1 if asked.make else 3)
    ]
    best = np.min(rounds, axis=0)
    print(f"members --nearest 10 takes {best[1] / best[0]:.2f} times as long as predict")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (compare, members, export)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--labels", type=float, default=1e8)
    parser.add_argument("--rows", type=float, default=1e7)
    parser.add_argument("--dims", type=int, default=16)
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--memory", default="200M")
    parser.add_argument("--endings", default="npy,nc,zarr,tif,parquet")
    parser.add_argument("--make", action="store_true")
    asked = parser.parse_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    parts[asked.part](asked)
