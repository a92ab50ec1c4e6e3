"""Whole commands on one rank and on two, with one thread a rank.

    python -m benchmarks.shard.two_ranks "kmeans rows.npy -k 20000" "clubs points.h5"

The start-up is the time of the same command on 5,000 generated rows, with k = 8.
"""

import argparse
import shlex
import tempfile
import time
from pathlib import Path

from benchmarks.support import jobs


def timed(words: list, n_ranks: int, result: Path) -> float:
    began = time.perf_counter()
    common = "--threads", 1, "-o", result, "--overwrite", "--json", "--quiet"
    jobs.run(jobs.command(*words, *common, ranks=n_ranks))
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commands", nargs="+")
    parser.add_argument("--repeats", type=int, default=2, help="the best is reported")
    asked = parser.parse_args()
    print("| Command | 1 rank | 2 ranks | Speed-up, start-up aside | Same bits |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        tiny, result = Path(folder, "tiny.h5"), Path(folder, "result.h5")
        jobs.generate(tiny, 5000, 8, 8)
        for words in map(shlex.split, asked.commands):
            small, rows = [words[0], tiny, *["-k", 8] * ("-k" in words)], []
            for n_ranks in 1, 2:
                start = min(timed(small, n_ranks, result) for _ in range(2))
                whole = min(timed(words, n_ranks, result) for _ in range(asked.repeats))
                rows.append((whole, whole - start, jobs.bits(result)))
            (one, work, bits), (two, shared, again) = rows
            cells = f"{one:.2f} | {two:.2f} | {work / shared:.2f} | {bits == again}"
            print(f"| {shlex.join(words)} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
