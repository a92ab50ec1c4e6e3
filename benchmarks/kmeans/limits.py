"""How near k-means comes to the processor's limits, and how it grows with cores and rows.

python -m benchmarks.kmeans.limits peak      # brute force against the core's measured peaks
python -m benchmarks.kmeans.limits growth    # two cores against one, and ten times the rows
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numba
import numpy as np

import hpcluster
from benchmarks.support import jobs
from benchmarks.support.inputs import Case
from hpcluster.kernels.base import simd

PEAK_CASES = (
    "uniform:2e6:16:32",
    "uniform:3e5:32:256",
    "uniform:1e5:128:256",
    "uniform:5e4:1000:256",
    "uniform:2e5:1000:2",
)
GROWTH_CASES = ("blobs:2e7:16:32", "uniform:2e6:64:256")
N_ITER = 20
WIDTH = simd.LANES**2  # half the registers, which keeps every unit busy


@numba.njit
def multiply_and_add(values: np.ndarray, n_steps: int) -> None:
    sums, factor = simd.load(values, 0, WIDTH), simd.splat(values[0], WIDTH)
    for _ in range(n_steps):
        sums = simd.fma(sums, factor, factor)
    simd.store(values, 0, sums)


@numba.njit
def read_all(values: np.ndarray) -> None:
    sums = simd.load(values, 0, WIDTH)
    for at in range(0, len(values) - WIDTH, WIDTH):
        sums += simd.load(values, at, WIDTH)
    simd.store(values, 0, sums * 0)


def best_seconds(act: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        began = time.perf_counter()
        act()
        times.append(time.perf_counter() - began)
    return min(times)


def peak() -> None:
    values = np.full(1 << 28, 0.5, np.float32)
    flops = 2e8 * WIDTH / best_seconds(lambda: multiply_and_add(values, 10**8))
    bandwidth = values.nbytes / best_seconds(lambda: read_all(values))
    print(f"One core: {flops / 1e9:.0f} GFLOP/s in float32, {bandwidth / 1e9:.0f} GB/s\n")
    print("| Case | Seconds | GFLOP/s | GB/s | Limit | Share of it |\n" + "|---" * 6 + "|")
    for case in map(Case.parse, PEAK_CASES):
        rows = case.rows()
        options = {"init": rows[: case.k], "max_iter": N_ITER, "tol": 0, "n_threads": 1}
        estimator = hpcluster.KMeans(case.k, search="full", **options)
        seconds = best_seconds(lambda: estimator.fit(rows))  # noqa: B023
        passes = (estimator.n_iter_ + 1) / seconds
        rates = 2 * rows.size * case.k * passes, rows.nbytes * passes
        share, limit = max((rates[0] / flops, "FMA"), (rates[1] / bandwidth, "memory"))
        cells = f"{seconds:.3g} | {rates[0] / 1e9:.0f} | {rates[1] / 1e9:.0f} | {limit}"
        print(f"| {case} | {cells} | {share:.0%} |", flush=True)


def run(folder: str, k: int, n_ranks: int, n_threads: int) -> tuple[float, float]:
    """The best of five runs' seconds of reading, iterating and writing, and its peak in MB."""
    words = ["kmeans", Path(folder, "rows.npy"), "-k", k, "--init", Path(folder, "start.npy")]
    words += ["--max-iter", N_ITER, "--tol", 0, "--threads", n_threads, "--json", "--quiet"]
    words += ["-o", Path(folder, "result.h5"), "--overwrite"]
    runs = [jobs.run(jobs.command(*words, ranks=n_ranks)) for _ in range(5)]
    phases = "reading", "iterating", "writing"
    return min((sum(it["seconds"][name] for name in phases), it["peak"] / 1e6) for it in runs)


def save(case: Case, folder: str) -> None:
    rows = case.rows()
    np.save(Path(folder, "start.npy"), rows[: case.k])
    with Path(folder, "rows.npy").open("wb") as file:
        np.save(file, rows)
        os.fsync(file)  # or the disk would take a core from the timed runs


def growth() -> None:
    print(
        "| Case | One core | Two threads | Two ranks | A tenth of the rows "
        "| Memory, and a tenth's |"
    )
    print("|---" * 6 + "|")
    for case in map(Case.parse, GROWTH_CASES):
        # A child's peak memory starts from its parent's, so another process makes the rows.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
            writer.submit(save, case, folder).result()
            (one, memory), *two = (
                run(folder, case.k, *cores) for cores in ((1, 1), (1, 2), (2, 1))
            )
            writer.submit(save, case._replace(n=case.n // 10), folder).result()
            tenth, less_memory = run(folder, case.k, 1, 1)
        cells = " | ".join(
            f"{time:.2f} s ({one / time:.2f}×)" for time in (*(t for t, _ in two), tenth)
        )
        print(
            f"| {case} | {one:.2f} s | {cells} | {memory:.0f} MB, {less_memory:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=("peak", "growth"))
    {"peak": peak, "growth": growth}[parser.parse_args().table]()
