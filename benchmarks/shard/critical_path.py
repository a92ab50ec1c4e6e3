"""How a command would scale, judged on few cores by its critical path.

    python -m benchmarks.shard.critical_path --ranks 1,2,16 kmeans rows.npy -k 20000

Between each two collective calls it takes the most processor time that any rank spent, and adds
those up. Waiting is left out. Each call then costs log2(ranks) latencies, and the most bytes that
any rank gave it over the bandwidth. Start-up is left out too: the command first runs once on a few
rows, which loads the kernels. `--steps` lists the steps that divide worst.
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
        self.steps, self.since = [], time.process_time()

    @contextlib.contextmanager
    def _counted(self, item):
        spent = time.process_time() - self.since
        self.steps.append((spent, parallel._payload_bytes(item), caller()))
        yield
        self.since = time.process_time()


def measure(words: list[str], warm_up: list[str], folder: str) -> None:
    from mpi4py import MPI

    group = Timed(MPI.COMM_WORLD)
    job.world = lambda: group
    common = ["-o", f"{folder}/r.h5", "--overwrite", "--quiet", "--threads", "1", "--no-balance"]
    for typed in warm_up, words:
        group.start()
        with contextlib.redirect_stdout(io.StringIO()):
            assert main.run([*typed, *common]) == 0
        group.total(0)
    if ranks := MPI.COMM_WORLD.gather(group.steps):
        spent, sizes = (np.array([[it[at] for it in steps] for steps in ranks]) for at in (0, 1))
        excess = Counter()
        for (*_, where), seconds in zip(ranks[0], spent.max(axis=0), strict=True):
            excess[where] += seconds
        messages = spent.shape[1] * math.log2(group.size) * LATENCY
        messages += sizes.max(axis=0).sum() / BANDWIDTH * (group.size > 1)
        print(json.dumps({"work": spent.max(axis=0).sum(), "messages": messages, "steps": excess}))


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
    print("| Ranks | Work (s) | Messages (s) | Speed-up |\n|---|---|---|---|")
    first = None
    with tempfile.TemporaryDirectory(dir=".") as folder:
        np.save(f"{folder}/few.npy", np.load(rows, mmap_mode="r")[:20_000])
        for n_ranks in asked.ranks.split(","):
            words = ["timeout", "3000", MPIRUN, "-n", n_ranks, sys.executable, "-m", __spec__.name]
            printed = subprocess.check_output([*words, "--folder", folder, *asked.words])
            found = json.loads(printed)
            first = first or found
            speed_up = first["work"] / (found["work"] + found["messages"])
            print(f"| {n_ranks} | {found['work']:.2f} | {found['messages']:.3f} | {speed_up:.2f} |")
            for where, seconds in Counter(found["steps"]).most_common(asked.steps):
                print(f"    {seconds:7.3f} s, alone {first['steps'].get(where, 0):7.3f}  {where}")


if __name__ == "__main__":
    run()
