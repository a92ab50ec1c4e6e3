"""How a command would scale, judged on few cores by its critical path.

    python -m benchmarks.shard.critical_path --ranks 1,2,16 kmeans rows.npy -k 20000

Between each two collective calls it takes the most processor time that any rank spent, and adds
those up. Waiting is left out. Each call then costs log2(ranks) latencies, and the most bytes that
any rank gave it or got from a gathering, over the bandwidth. Start-up is left out too: the command
first runs once on a few rows, which loads the kernels. `--steps` lists the longest steps.

The clock's seconds are shown too, and the least that any rank spent inside each call. They mean
something only where each rank has a core to itself.
"""

import argparse
import contextlib
import io
import json
import math
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.support.jobs import MPIRUN
from hpcluster.cli import job, main
from hpcluster.core import parallel

LATENCY, BANDWIDTH = 3e-6, 10e9  # seconds, and bytes a second: a 100 Gb/s interconnect
PLUMBING = {"parallel.py", "contextlib.py", "shard.py", "critical_path.py"}


def caller() -> str:
    frame = sys._getframe(1)
    while Path(frame.f_code.co_filename).name in PLUMBING and frame.f_back:
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} {frame.f_code.co_name}"


class Timed(parallel.MpiGroup):
    """Notes the processor time before each collective call, the call's bytes and its caller."""

    def start(self) -> None:
        self.steps, self.since, self.copies = [], time.process_time(), 1

    def gather_all(self, item):
        self.copies = self.size
        return super().gather_all(item)

    def gather_rows(self, *arrays):
        self.copies = self.size
        return super().gather_rows(*arrays)

    @contextlib.contextmanager
    def _counted(self, item):
        spent = time.process_time() - self.since
        n_bytes, where = self.copies * parallel._payload_bytes(item), caller()
        self.copies, began = 1, time.perf_counter()
        yield
        self.steps.append((spent, n_bytes, time.perf_counter() - began, where))
        self.since = time.process_time()


def measure(words: list[str], warm_up: list[str], folder: str) -> None:
    from mpi4py import MPI

    group = Timed(MPI.COMM_WORLD)
    job.world = lambda: group
    common = ["-o", f"{folder}/r.h5", "--overwrite", "--quiet", "--threads", "1", "--no-balance"]
    for typed in warm_up, words:
        group.start()
        began = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            assert main.run([*typed, *common]) == 0
        group.total(0)
    clock = time.perf_counter() - began
    if ranks := MPI.COMM_WORLD.gather(group.steps):
        spent, sizes, inside = np.array([[it[:3] for it in own] for own in ranks]).transpose(
            2, 0, 1
        )
        steps, means, calls = Counter(), Counter(), Counter()
        for at, (*_, where) in enumerate(ranks[0]):
            steps[where] += spent[:, at].max()
            means[where] += spent[:, at].mean()
            calls[where] += inside[:, at].min()
        messages = spent.shape[1] * math.log2(group.size) * LATENCY
        messages += sizes.max(axis=0).sum() / BANDWIDTH * (group.size > 1)
        found = {"work": spent.max(axis=0).sum(), "messages": messages, "clock": clock}
        print(json.dumps(found | {"steps": steps, "means": means, "calls": calls}))


def run() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", default="1,2,16")
    parser.add_argument("--steps", type=int, default=0)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    parser.add_argument("words", nargs=argparse.REMAINDER, help="COMMAND ROWS.npy [options]")
    asked = parser.parse_args()
    command, rows, *options = asked.words
    if asked.folder:
        warm_up = [command, f"{asked.folder}/few.npy", *options, *["-k", "900"] * ("-k" in options)]
        return measure(asked.words, warm_up, asked.folder)
    print("| Ranks | Work (s) | Messages (s) | Speed-up | Clock (s) | Its speed-up |")
    print("|---" * 6 + "|")
    first = None
    with tempfile.TemporaryDirectory(dir=".") as folder:
        np.save(f"{folder}/few.npy", np.load(rows, mmap_mode="r")[:20_000])
        for n_ranks in asked.ranks.split(","):
            words = ["timeout", "3000", MPIRUN, "-n", n_ranks, sys.executable, "-m", __spec__.name]
            printed = subprocess.check_output([*words, "--folder", folder, *asked.words])
            found = json.loads(printed)
            first = first or found
            speed_up = first["work"] / (found["work"] + found["messages"])
            print(
                f"| {n_ranks} | {found['work']:.2f} | {found['messages']:.3f} | {speed_up:.2f} "
                f"| {found['clock']:.2f} | {first['clock'] / found['clock']:.2f} |"
            )
            for where, seconds in Counter(found["steps"]).most_common(asked.steps):
                alone, inside = first["steps"].get(where, 0), found["calls"][where]
                print(
                    f"    {seconds:7.3f} s, mean {found['means'][where]:7.3f}, alone {alone:7.3f}, "
                    f"inside {inside:6.3f}  {where}"
                )


if __name__ == "__main__":
    run()
