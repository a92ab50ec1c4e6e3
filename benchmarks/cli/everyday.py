"""Every estimator method and every command, on a small and a large input.

    python -m benchmarks.cli.everyday methods     # beside scikit-learn's KMeans
    python -m benchmarks.cli.everyday commands    # as whole processes, beside a scikit-learn script

Each figure is the best of several runs, so kernels come from the cache.
"""

from __future__ import annotations

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.support.inputs import Case

PEER_SCRIPT = """
import sys, h5py
from sklearn.cluster import KMeans
fitted = KMeans(int(sys.argv[1]), random_state=0).fit(h5py.File("rows.h5")["data"][:])
with h5py.File("peer.h5", "w") as file:
    file["labels"], file["centers"] = fitted.labels_, fitted.cluster_centers_
"""


def best_seconds(act: Callable[[], object], budget: float = 0.3) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < budget:
        began = time.perf_counter()
        act()
        times.append(time.perf_counter() - began)
    return min(times)


def time_methods(case: Case) -> None:
    import sklearn.cluster
    from threadpoolctl import threadpool_limits

    import hpcluster

    rows = case.rows()
    pair = [library.KMeans(case.k, random_state=0) for library in (hpcluster, sklearn.cluster)]
    print(f"\n{case}\n{'ms':>40}{'scikit-learn':>14}")
    for method in "fit", "predict", "transform", "score":
        ours, theirs = (best_seconds(partial(getattr(it, method), rows)) for it in pair)
        with threadpool_limits(1):  # on small input, or a busy machine, its threads only cost
            theirs = min(theirs, best_seconds(partial(getattr(pair[1], method), rows)))
        print(f"{'KMeans.' + method:<30}{1e3 * ours:10.3f}{1e3 * theirs:14.3f}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.h5")
        acts = {
            "KMeans.save": partial(pair[0].save, path, overwrite=True),
            "load": partial(hpcluster.load, path),
            "pickle": lambda: pickle.loads(pickle.dumps(pair[0])),
        }
        for other in hpcluster.CLUBS(), hpcluster.PowerIterationClustering(case.k):
            for method in "fit", "predict":
                acts[f"{type(other).__name__[:5]}.{method}"] = partial(getattr(other, method), rows)
        for name, act in acts.items():
            print(f"{name:<30}{1e3 * best_seconds(act):10.3f}", flush=True)


def time_commands(case: Case) -> None:
    commands = [
        f"generate -o rows.h5 --rows {case.n} --dims {case.d} --clusters {case.k}",
        "kmeans --help",
        f"kmeans rows.h5 -k {case.k} -o result.h5",
        "clubs rows.h5",
        f"pic rows.h5 -k {case.k}",
        "predict result.h5 rows.h5 --scores",
        "export result.h5 -o labels.csv",
        "export result.h5 -o labels.parquet",
        "report result.h5",
        "convert rows.h5",
    ]
    programs = {it: ["-m", "hpcluster", *it.split(), "--overwrite", "--quiet"] for it in commands}
    programs["the scikit-learn script"] = ["-c", PEER_SCRIPT, str(case.k)]
    print(f"\n{case}\n{'s':>70}")
    with tempfile.TemporaryDirectory() as folder:
        for name, words in programs.items():
            run = partial(subprocess.run, [sys.executable, *words], cwd=folder, check=True)
            seconds = best_seconds(partial(run, stdout=subprocess.DEVNULL), budget=1)
            print(f"{name:<62}{seconds:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=("methods", "commands"))
    parser.add_argument("cases", nargs="*", help="such as blobs:1000:8:8")
    asked = parser.parse_args()
    measure, cases = {
        "methods": (time_methods, ["blobs:1000:8:8:float64", "blobs:1e6:16:32"]),
        "commands": (time_commands, ["blobs:5000:8:8", "blobs:2e6:16:32"]),
    }[asked.what]
    for name in asked.cases or cases:
        measure(Case.parse(name))


if __name__ == "__main__":
    main()
