"""Project a command's time on many ranks, from what two ranks measure.

    mpirun -n 2 python -m benchmarks.shard.projection kmeans workload.h5 -k 32

A run's time is divided into passes over rows, which ranks share; steps on rank 0 and work that
every rank repeats, which they do not; and messages. A collective of b bytes on P ranks is taken to
cost log2(P) latencies and 2b over the bandwidth, both measured here between the two ranks.
The file system is taken to keep up; the rate that it would need is printed.
"""

import contextlib
import io
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from mpi4py import MPI

from hpcluster.cli import job, main
from hpcluster.core.parallel import MpiGroup
from hpcluster.shard.shard import Shard

COMM = MPI.COMM_WORLD
RANKS = (1, 2, 16, 128, 1024)


def one_way_seconds(n_bytes: int, repeats: int) -> float:
    message, times, other = np.zeros(n_bytes, np.uint8), [], 1 - COMM.rank
    for _ in range(repeats):
        began = time.perf_counter()
        for step in (COMM.Send, COMM.Recv)[:: -1 if COMM.rank else 1]:
            step(message, other)
        times.append((time.perf_counter() - began) / 2)
    return float(np.median(times))


def measure(words: list[str]) -> tuple[Counter, MpiGroup, dict]:
    """This rank's processor seconds by kind, its group's counters, and the summary."""
    spent, group, kinds = Counter(), MpiGroup(COMM), ["repeated"]
    last = [time.process_time()]

    def switch() -> None:
        now = time.process_time()
        spent[kinds[-1]] += now - last[0]
        last[0] = now

    def counted(owner: type, name: str, kind: str) -> None:
        inner = getattr(owner, name)

        def outer(*arguments, **more):
            switch()
            inside_root = kinds[-1] == "rank 0" and kind != "waiting"
            kinds.append(kinds[-1] if inside_root else kind)
            try:
                return inner(*arguments, **more)
            finally:
                switch()
                kinds.pop()

        setattr(owner, name, outer)
        undo.callback(setattr, owner, name, inner)

    with contextlib.ExitStack() as undo, contextlib.redirect_stdout(io.StringIO()) as printed:
        for owner, name in (Shard, "fold"), (Shard, "drop_state"), (os, "fsync"):
            counted(owner, name, "shared")
        counted(MpiGroup, "on_root", "rank 0")
        for name in "_reduce", "gather_all", "broadcast", "meet", "_least":
            counted(MpiGroup, name, "waiting")
        job.world = lambda: group
        assert main.run(words) == 0
        switch()
    return spent, group, json.loads(printed.getvalue() or "{}")


def start_up_seconds(command: str, folder: Path) -> float:
    """A whole process on next to no rows: Python, the imports, and loading the kernels."""
    np.save(folder / "tiny.npy", np.random.default_rng(0).random((200, 16), np.float32))
    words = [sys.executable, "-m", "hpcluster", command, "tiny.npy", "--overwrite", "--quiet"]
    words += ["-k", "2"] * (command != "clubs")
    alone = {name: it for name, it in os.environ.items() if "MPI" not in name and "PMI" not in name}
    times = []
    for _ in range(3):
        began = time.perf_counter()
        subprocess.run(words, cwd=folder, env=alone, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - began)
    return min(times)


def project(typed: list[str], folder: Path) -> None:
    latency = one_way_seconds(8, 2000)
    bandwidth = (1 << 22) / (one_way_seconds(1 << 22, 20) - latency)
    output = ["-o", str(folder / "result.h5"), "--json", "--quiet"]
    runs = []
    for _ in range(3):  # the first loads the kernels, and meets a cold cache
        if COMM.rank == 0:
            (folder / "result.h5").unlink(missing_ok=True)
        spent, group, facts = measure([*typed, *output, "--threads", "1", "--no-balance"])
        runs.append((COMM.allreduce(spent["shared"]), spent["rank 0"], spent["repeated"]))
    shared, spent["rank 0"], spent["repeated"] = np.min(runs, axis=0)
    if COMM.rank:
        return
    start_up, alone = start_up_seconds(typed[0], folder), spent["rank 0"] + spent["repeated"]
    n_bytes = facts["n_samples"] * (facts["n_features"] + 1) * 4
    print(f"measured: passes {shared:.2f} s, rank 0 alone {spent['rank 0']:.3f} s, ", end="")
    print(f"repeated {spent['repeated']:.3f} s, start-up {start_up:.2f} s")
    print(f"{group.n_messages:,} collectives of {group.n_bytes / 1e6:.1f} MB in all; ", end="")
    print(f"latency {latency * 1e6:.1f} us, bandwidth {bandwidth / 1e9:.1f} GB/s")
    print("projected:\n ranks   passes  unshared  messages  efficiency  with start-up  file system")
    for n in RANKS:
        messages = group.n_messages * math.log2(n) * latency
        messages += 2 * group.n_bytes / bandwidth * (n - 1) / n
        total = shared / n + alone + messages
        bare, whole = ((shared + alone + more) / n / (total + more) for more in (0, start_up))
        print(
            f"{n:6} {shared / n:7.2f}s {alone:8.2f}s {messages:8.3f}s {bare:11.0%} {whole:14.0%} "
            f"{n_bytes / total / 1e9:7.1f} GB/s"
        )


if __name__ == "__main__":
    if COMM.size != 2 or len(sys.argv) < 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(dir=".") as name:
        project(sys.argv[1:], Path(COMM.bcast(name)).absolute())
        COMM.Barrier()
