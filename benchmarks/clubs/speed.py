"""CLUBS|| from file to saved labels, as whole processes, beside KMeans told the true k.

    python -m benchmarks.clubs.speed

All use every core that this process may. Our kernels are compiled beforehand.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.kmeans.default_fit import PEER
from benchmarks.support import jobs


def measure(words: list[str], repeats: int) -> np.ndarray:
    """The median seconds on the clock, and of the processors."""
    runs = []
    for _ in range(repeats):
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL, timeout=3600)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        runs.append((time.perf_counter() - began, sum(after[:2]) - sum(before[:2])))
    return np.median(runs, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data, small, result = (Path(folder, name) for name in ("data.h5", "small.h5", "result.h5"))
        jobs.generate(data, args.rows, 16)
        jobs.generate(small, 200_000, 16)
        saving = "-o", result, "--overwrite", "--quiet"
        for rules in "adaptive", "paper":
            jobs.run(jobs.command("clubs", small, "--rules", rules, "--json", *saving))
        commands = {
            "scikit-learn `KMeans(32)`": [sys.executable, "-c", PEER, data, 32, 0, result],
            "default, threads": jobs.command("clubs", data, *saving),
            "default, 2 ranks": jobs.command("clubs", data, *saving, ranks=2),
            "paper's rules, threads": jobs.command("clubs", data, "--rules", "paper", *saving),
        }
        print("| Run | Seconds | Speed-up | CPU seconds | Clusters | ARI |\n" + "|---" * 6 + "|")
        peer = None
        for name, words in commands.items():
            seconds, cpu = measure(list(map(str, words)), args.repeats)
            peer = peer or seconds
            with h5py.File(data) as truth, h5py.File(result) as found:
                k = len(found["centers"])
                score = adjusted_rand_score(
                    truth["labels"][:1_000_000], found["labels"][:1_000_000]
                )
            cells = f"{seconds:.2f} | {peer / seconds:.1f} | {cpu:.2f} | {k} | {score:.3f}"
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
