"""Twenty Lloyd iterations from the same centres: hpcluster beside its peers, in one run.

    python -m benchmarks.kmeans.lloyd                       # every case, one core
    python -m benchmarks.kmeans.lloyd --cores 2             # two ranks against two threads
    python -m benchmarks.kmeans.lloyd uniform:1e6:8:100     # any other case

Each contender runs in its own process, after a warm-up, on rows that are already in memory.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.support.inputs import Case

N_ITER = 20
CASES = (
    "blobs:2e6:2:32",
    "blobs:2e6:16:32",
    "blobs:5e5:32:256",
    "blobs:1e5:128:1024",
    "fashion:7e4:784:10",
    "fashion:7e4:784:256",
    "fashion:7e4:784:64:uint8",
    "blobs:1e6:8:2:float64",
    "blobs:5e5:64:100:float64",
    "blobs:5e4:1000:50",
    "blobs:1e5:16:10000",
    "photo:5e5:3:64:uint8",
    "photo:3e5:27:256:uint8",
    "photo:1e5:192:512",
    "uniform:2e5:2:10000",
    "uniform:1e6:4:100:float64",
    "uniform:1e6:8:64",
    "uniform:3e5:32:256",
    "uniform:1e5:128:256",
    "uniform:5e4:1000:2",
)
PEERS = ("sklearn-lloyd", "sklearn-elkan", "intelex", "faiss", "superkmeans")

Fit = Callable[[np.ndarray, np.ndarray], object]


def contender(name: str, cores: int) -> Fit:
    """A function of rows and starting centres, with every kind of sampling turned off."""
    if name == "faiss":
        import faiss

        return lambda rows, start: faiss.Kmeans(
            rows.shape[1], len(start), niter=N_ITER, max_points_per_centroid=len(rows),
            min_points_per_centroid=1,
        ).train(rows, init_centroids=start)  # fmt: skip
    if name == "superkmeans":  # it cannot be given centres, and draws rows as we do
        from superkmeans import SuperKMeans

        return lambda rows, start: SuperKMeans(
            len(start), rows.shape[1], hierarchical=False, iters=N_ITER, sampling_fraction=1,
            max_points_per_cluster=len(rows), early_termination=False, n_threads=cores,
        ).train(rows)  # fmt: skip
    if name.startswith("hpcluster"):
        from hpcluster import KMeans

        extra = {"n_threads": cores, "search": name.partition("-")[2] or "auto"}
        if "PMI_SIZE" in os.environ or "OMPI_COMM_WORLD_SIZE" in os.environ:
            from mpi4py import MPI

            extra |= {"n_threads": 1, "comm": MPI.COMM_WORLD}
    elif name == "intelex":
        from sklearnex.cluster import KMeans

        extra = {}
    else:
        from sklearn.cluster import KMeans

        extra = {"algorithm": name.partition("-")[2]}
    return lambda rows, start: KMeans(
        len(start), init=start, n_init=1, max_iter=N_ITER, tol=0, **extra
    ).fit(rows)


def time_one(name: str, folder: Path, cores: int) -> None:
    """Print the best time of up to three fits; a fit of over two seconds is not repeated."""
    rows, start = np.load(folder / "rows.npy"), np.load(folder / "start.npy")
    fit, rank, wait = contender(name, cores), 0, lambda: None
    if "mpi4py.MPI" in sys.modules:
        comm = sys.modules["mpi4py.MPI"].COMM_WORLD
        rank, wait = comm.rank, comm.Barrier
        rows = np.array_split(rows, comm.size)[rank].copy()
    if name.startswith("hpcluster"):
        fit(rows, start)  # whichever kernels this case needs
    else:
        # Conversion to a type that the peer takes is not held against it.
        narrow = name in ("faiss", "superkmeans") or rows.dtype == np.uint8
        rows = rows.astype(np.float32 if narrow else rows.dtype, copy=False)
        start = start.astype(rows.dtype)
        fit(rows[:2000], start[:2])
    times: list[float] = []
    while len(times) < 3 and (name.startswith("hpcluster") or sum(times) < 2):
        wait()
        began = time.perf_counter()
        fit(rows, start)
        wait()
        times.append(time.perf_counter() - began)
    if rank == 0:
        print(min(times))


def launch(name: str, folder: Path, cores: int, limit: float) -> float:
    """Seconds for one contender, or infinity if it fails or runs past `limit`."""
    command = [sys.executable, "-m", __spec__.name, "--one", name, str(folder)]
    command += ["--cores", str(cores)]
    if name.startswith("hpcluster") and cores > 1:
        command = [str(Path(sys.executable).with_name("mpirun")), "-n", str(cores), *command]
    threads = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    allowed = sorted(os.sched_getaffinity(0))[-cores:]  # oneDAL heeds only the affinity
    try:
        done = subprocess.run(
            command, env=os.environ | dict.fromkeys(threads, str(cores)), text=True,
            capture_output=True, timeout=limit, check=True,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        return float("inf")
    except subprocess.CalledProcessError as error:
        print(f"{name} failed: {error.stderr.strip()[-300:]}", file=sys.stderr)
        return float("inf")
    return float(done.stdout.split()[-1])


def compare(case: Case, names: list[str], cores: int, seed: int) -> dict[str, float]:
    rows = case.rows(seed)
    start = rows[np.random.default_rng(seed + 1).choice(case.n, case.k, replace=False)]
    seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "rows.npy"), rows)
        np.save(Path(folder, "start.npy"), start.astype(np.float64))
        for name in names:
            fastest = min((seconds[peer] for peer in PEERS if peer in seconds), default=600)
            limit = 600 if name.startswith("hpcluster") else 8 + 1.5 * fastest
            seconds[name] = launch(name, Path(folder), cores, limit)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", help="contenders, such as faiss,hpcluster,hpcluster-grid")
    parser.add_argument("--json", type=Path, help="also save the times here")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        return time_one(args.one, Path(args.cases[0]), args.cores)
    names = args.only.split(",") if args.only else [*reversed(PEERS), "hpcluster"]
    print("| Case | " + " | ".join(names) + " | Ratio |\n" + "|---" * (len(names) + 2) + "|")
    table, ratios = {}, []
    for case in map(Case.parse, args.cases):
        seconds = table[str(case)] = compare(case, names, args.cores, args.seed)
        fastest = min((seconds[peer] for peer in PEERS if peer in seconds), default=np.nan)
        ratios.append(fastest / seconds.get("hpcluster", np.nan))
        cells = [f"{value:.3g}" if value < np.inf else "–" for value in seconds.values()]
        print(f"| {case} | " + " | ".join(cells) + f" | {ratios[-1]:.1f} |", flush=True)
        if args.json:
            args.json.write_text(json.dumps(table, indent=1))
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.1f}")


if __name__ == "__main__":
    main()
