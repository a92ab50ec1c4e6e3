"""Resident and streamed runs on the paper's workload: time, peak memory, and the same bits.

    python -m benchmarks.shard.streaming FOLDER --rows 1e8 --dims 16 --memory resident 1G
    python -m benchmarks.shard.streaming FOLDER --rows 1e9 --dims 2 --memory 2G

The input is generated in FOLDER unless it is there, and is left there. Peak memory is that of the
largest rank, mapped pages included; "over tiny" is less that of a run on 10,000 rows.
"""

import argparse
import time
from pathlib import Path

from benchmarks.support.jobs import bits, command, generate, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=lambda text: int(float(text)), default=10**7)
    parser.add_argument("--dims", type=int, default=16)
    parser.add_argument("--memory", nargs="+", default=["resident", "100M"])
    parser.add_argument("--commands", nargs="+", default=["kmeans -k 32", "clubs"])
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=1, help="the quickest is shown")
    asked = parser.parse_args()
    paths = {n: asked.folder / f"workload-{n}x{asked.dims}.h5" for n in (10**4, asked.rows)}
    for n_rows, path in paths.items():
        generate(path, n_rows, asked.dims)
    result = asked.folder / "result.h5"

    def timed(typed: str, n_rows: int, memory: str) -> dict:
        budget = [] if memory == "resident" else ["--memory", memory]
        words = [*typed.split(), paths[n_rows], *budget, "-o", result, "--json", "--quiet"]
        result.unlink(missing_ok=True)
        began = time.perf_counter()
        return run(command(*words, ranks=asked.ranks)) | {"wall": time.perf_counter() - began}

    for typed in asked.commands:
        tiny = min(timed(typed, 10**4, "resident")["peak"] for _ in range(2))  # one may compile
        for memory in asked.memory:
            runs = [timed(typed, asked.rows, memory) for _ in range(asked.repeats)]
            best, peak = min(runs, key=lambda run: run["wall"]), runs[-1]["peak"]
            phases = ", ".join(
                f"{name} {it:.1f}" for name, it in best["seconds"].items() if it > 0.1
            )
            print(
                f"{typed}, {memory}: {best['wall']:.1f} s, peak {peak / 2**20:,.0f} MiB "
                f"({(peak - tiny) / 2**20:,.0f} over tiny), {best['n_clusters']} clusters, "
                f"{best['n_iter']} iterations, bits {bits(result)} ({phases})",
                flush=True,
            )
    result.unlink()


if __name__ == "__main__":
    main()
