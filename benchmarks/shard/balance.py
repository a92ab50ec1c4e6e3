"""Load balancing: uneven ranks, uneven rows, and what it costs when both are even.

    python -m benchmarks.shard.balance [shared-core] [skewed] [even]

It needs two idle cores and taskset. Times are of the iterations; each is the least of its repeats.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.support.jobs import MPIRUN, bits, command, run

CASES = ("shared-core", "skewed", "even")
K, D = 64, 16


def pinned(cores: list[int], words: list[str]) -> list[str]:
    """A rank on each of these cores."""
    line = [MPIRUN]
    for core in cores:
        line += ["-n", "1", "taskset", "-c", str(core), *words, ":"]
    return line[:-1]


def write_inputs(folder: Path, n_rows: int) -> None:
    """Uniform rows never settle. Those of a tight, distant cluster do so at once."""
    random = np.random.default_rng(0)
    costly = random.random((n_rows, D), np.float32)
    cheap = 20 + random.random((n_rows, D), np.float32) / 100
    halves = zip(np.array_split(costly, 2), np.array_split(cheap, 2), strict=True)
    np.save(folder / "even.npy", costly)
    np.save(folder / "even-start.npy", costly[:K])
    np.save(folder / "skewed.npy", np.concatenate([costly, cheap]))
    np.save(folder / "dealt.npy", np.concatenate([part for half in halves for part in half]))
    for name in "skewed", "dealt":
        np.save(folder / f"{name}-start.npy", np.concatenate([costly[: K - 1], cheap[:1]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--iterations", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    asked = parser.parse_args()
    a, b = sorted(os.sched_getaffinity(0))[:2]
    setups = {  # the ideal, and the uneven case
        "shared-core": (("even", [a, b]), ("even", [a, a, b])),
        "skewed": (("dealt", [a, b]), ("skewed", [a, b])),
        "even": (("even", [a, b]), ("even", [a, b])),
    }
    with tempfile.TemporaryDirectory() as name:
        folder, result = Path(name), Path(name, "result.h5")
        write_inputs(folder, asked.rows)

        def timed(data: str, cores: list[int], *more: str) -> tuple[float, str]:
            words = command(
                *("kmeans", folder / f"{data}.npy", "--init", folder / f"{data}-start.npy"),
                *("--tol", 0, "--max-iter", asked.iterations, "--threads", 1),
                *("-o", result, "--overwrite", "--json", "--quiet", *more),
            )
            return run(pinned(cores, words), 600)["seconds"]["iterating"], bits(result)

        print(f"{'case':12} {'ideal':>8} {'unbalanced':>11} {'balanced':>9} {'over ideal':>11}")
        for case in asked.cases:
            ideal, uneven = setups[case]
            times = []
            for _ in range(asked.repeats):
                fixed, moved = timed(*uneven, "--no-balance"), timed(*uneven)
                assert fixed[1] == moved[1], "balancing changed the answer"
                best = fixed if ideal == uneven else timed(*ideal, "--no-balance")
                times.append((best[0], fixed[0], moved[0]))
            best, fixed, moved = np.min(times, axis=0)
            print(f"{case:12} {best:7.2f}s {fixed:10.2f}s {moved:8.2f}s {moved / best - 1:+11.1%}")


if __name__ == "__main__":
    main()
