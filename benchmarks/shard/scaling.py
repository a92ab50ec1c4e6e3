"""Whole commands on more and more ranks, with one thread a rank.

    python -m benchmarks.shard.scaling --ranks 1,4,16 "kmeans rows.npy -k 20000" "clubs points.h5"

Each cell has the seconds, and the speed-up without the start-up, which is the time of the same
command on 5,000 generated rows, with k = 8. The first two lines are the machine's own limits: how
much faster that many threads read memory, and multiply matrices that stay in the cache.
"""

import argparse
import functools
import shlex
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.support import jobs


def reading():
    values = np.ones(1 << 26, np.float32)
    return lambda: [values.max() for _ in range(4)], 4 * values.nbytes


def multiplying():
    left, right, product = np.ones((3, 256, 256), np.float32)
    return lambda: [np.matmul(left, right, out=product) for _ in range(200)], 200 * 2 * 256**3


def rate(make_task, n_threads: int) -> float:
    """Of all the threads together, in thousands of millions a second."""
    with ThreadPoolExecutor(n_threads) as pool, threadpool_limits(1):
        tasks, amounts = zip(*pool.map(lambda _: make_task(), range(n_threads)), strict=True)
        runs = timeit.repeat(lambda: list(pool.map(lambda task: task(), tasks)), number=1, repeat=3)
    return sum(amounts) / min(runs) / 1e9


def timed(words: list, n_ranks: int, result: Path) -> float:
    began = time.perf_counter()
    common = "--threads", 1, "-o", result, "--overwrite", "--json", "--quiet"
    jobs.run(jobs.command(*words, *common, ranks=n_ranks))
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commands", nargs="+")
    parser.add_argument("--ranks", default="1,2")
    parser.add_argument("--repeats", type=int, default=2, help="the best is reported")
    asked = parser.parse_args()
    counts = [int(count) for count in asked.ranks.split(",")]
    print("| Ranks | " + " | ".join(map(str, counts)) + " |\n" + "|---" * (len(counts) + 1) + "|")
    for name, make_task in ("Reading, GB/s", reading), ("Multiplying, GFLOP/s", multiplying):
        rates = [rate(make_task, count) for count in counts]
        print(f"| {name} | " + " | ".join(f"{it:.0f} ({it / rates[0]:.1f})" for it in rates) + " |")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        tiny, result = Path(folder, "tiny.h5"), Path(folder, "result.h5")
        jobs.generate(tiny, 5000, 8, 8)

        @functools.cache
        def start_up(command: str, n_ranks: int) -> float:
            small = [command, tiny, *["-k", 8] * (command != "clubs")]
            return min(timed(small, n_ranks, result) for _ in range(2))

        for words in map(shlex.split, asked.commands):
            timed(words, counts[-1], result)  # compiles, and reads the input into the page cache
            expected, wholes = jobs.bits(result), []
            for n_ranks in counts:
                wholes.append(min(timed(words, n_ranks, result) for _ in range(asked.repeats)))
                assert jobs.bits(result) == expected, f"other bits on {n_ranks} ranks"
            work = [it - start_up(words[0], n) for it, n in zip(wholes, counts, strict=True)]
            cells = (
                f"{it:.2f} ({work[0] / own:.1f})" for it, own in zip(wholes, work, strict=True)
            )
            print(f"| `{shlex.join(words)}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
