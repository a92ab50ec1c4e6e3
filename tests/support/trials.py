"""Jobs that meet a killed rank or a full disk. The tests run a few of these; by hand:

python tests/support/trials.py kill 50
unshare --mount mpirun -n 3 python tests/support/trials.py fill 9      (as root)
"""

import argparse
import contextlib
import errno
import hashlib
import io
import itertools
import os
import pkgutil
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest

from hpcluster.cli.main import run
from hpcluster.core.parallel import world
from hpcluster.store.workload import Workload

EARLIER = b"an earlier result"
PATIENCE_SECONDS = 180
KMEANS = ["kmeans", "in.npy", "-k", "12", "--tol", "0", "--max-iter", "40"]
COMMANDS = [
    KMEANS,
    [*KMEANS, "--memory", "1M", "--init", "k-means++"],
    ["clubs", "in.npy"],
    ["clubs", "in.npy", "--memory", "1M", "--scale", "standard"],
    ["pic", "in.npy", "-k", "8", "--memory", "20M"],
    ["kmeans", "in.npy", "-k", "6:9", "--max-iter", "10"],
    ["predict", "model.h5", "in.npy", "--scores", "--memory", "1M"],
]
RESUMABLE = ["--overwrite", "--checkpoint-every", "0"]
# Each rank leaves its process number where the trial finds it, and then becomes Python.
_ANNOUNCE = 'echo $$ > "$0/${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"; exec "$@"'


def bits(path):
    if Path(path).suffix == ".csv":
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    with h5py.File(path, locking=False) as file:
        parts = [file[name][()].tobytes() for name in ("labels", "centers", "sizes")]
        return hashlib.sha256(repr((parts, file.attrs["inertia"])).encode()).hexdigest()


def quietly(words):
    """A command in this process: its status, and what it said."""
    said = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
        return run(words), said.getvalue()


class Ranks:
    """A command under mpirun in the current folder, whose ranks can be signalled."""

    def __init__(self, n_ranks, words, environment=None):
        self._numbers = tempfile.TemporaryDirectory()
        environment = dict(environment or os.environ)
        launcher = shutil.which("mpirun", path=environment["PATH"])
        program = ["sh", "-c", _ANNOUNCE, self._numbers.name, sys.executable, "-m", "hpcluster"]
        self.process = subprocess.Popen(
            [launcher, "-n", str(n_ranks), *program, *words],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.said = ""

    def wait_for(self, text):
        while text not in self.said and (line := self.process.stderr.readline()):
            self.said += line

    def signal(self, rank, number):
        path = Path(self._numbers.name, str(rank))
        while self.process.poll() is None and not (path.exists() and path.read_text()):
            time.sleep(0.005)
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(path.read_text()), number)

    def end(self):
        """The exit status. A hang is a failure."""
        try:
            self.said += self.process.communicate(timeout=PATIENCE_SECONDS)[1]
        except subprocess.TimeoutExpired:
            for path in Path(self._numbers.name).iterdir():
                self.signal(path.name, signal.SIGKILL)
            self.process.kill()
            raise
        self._numbers.cleanup()
        return self.process.returncode


def kill_trials(count, commands=COMMANDS, n_rows=1_500_000, environment=None, seed=0):
    """In the current folder. Returns how many kills came before, within and after the work."""
    np.save("in.npy", Workload(n_rows, 5, 8, noise=0.1).read(0, n_rows))
    assert quietly([*KMEANS, "-o", "model.h5"])[0] == 0
    chance, outcomes, result, known = random.Random(seed), Counter(), Path("r.h5"), {}
    for trial in itertools.count():
        if outcomes.total() == count:
            return outcomes
        words = [*commands[trial % len(commands)], "-o", "r.h5", *RESUMABLE]
        if tuple(words) not in known:
            assert quietly(words)[0] == 0
            began = time.monotonic()
            assert quietly(words)[0] == 0
            known[tuple(words)] = bits(result), time.monotonic() - began
        expected, seconds = known[tuple(words)]
        result.write_bytes(EARLIER)
        n_ranks = chance.randint(2, 4)
        job = Ranks(n_ranks, words, environment)
        if trial % 8 == 7:  # while it starts
            time.sleep(chance.uniform(0, 1.5))
        else:
            job.wait_for("read ")
            time.sleep(chance.uniform(0, 1.2 * seconds))
        job.signal(chance.randrange(n_ranks), signal.SIGKILL)
        status = job.end()
        finished = result.read_bytes() != EARLIER
        assert bits(result) == expected if finished else status != 0, job.said
        if status == 0:  # the kill came too late to count
            continue
        resumes = Path("r.h5.checkpoint").exists()
        outcomes["finished" if finished else "resumed" if resumes else "began again"] += 1
        result.write_bytes(EARLIER)
        if trial % 2:
            again = Ranks(n_ranks % 3 + 2, words, environment)
            status, said = again.end(), again.said
        else:
            status, said = quietly(words)
        assert status == 0 and ("resuming" in said) == resumes, said
        assert bits(result) == expected
        assert sorted(os.listdir()) == ["in.npy", "model.h5", "r.h5"]  # noqa: PTH208


# Each kind of write: the function that begins it, and the options that lead there.
WRITES = {
    "lock": ("hpcluster.store.outputs.lock._acquire", []),
    "conversion": ("hpcluster.store.inputs.converted.copies.write_hdf5", ["in.csv"]),
    "decoded rows": (
        "hpcluster.shard.memory.block_cache.BlockCache.admit",
        ["--scale", "standard"],
    ),
    "state": ("hpcluster.shard.memory.block_cache.BlockCache._place", []),
    "checkpoint": ("hpcluster.cli.resuming.write_checkpoint", []),
    "result": ("hpcluster.store.results.layout.put_result", []),
    "times": ("hpcluster.store.outputs.result_writer.seconds_by_rank", []),
    "table": ("hpcluster.store.outputs.result_writer.export_result", ["-o", "r.csv"]),
    "labels": ("hpcluster.store.outputs.slabs._Writer.write", []),
}


def fill_disk(spare_pages):
    with Path("filler").open("ab", buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(1 << 18))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        filler.truncate(max(0, filler.tell() - 4096 * spare_pages))


def fill_trials(count):
    """Collective. The disk fills as each kind of write begins, with 0 to 400 pages to spare."""
    group, outcomes = world(), Counter()
    folder = group.on_root(tempfile.mkdtemp)
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "none", folder]
    group.on_root(lambda: subprocess.run(mount, check=True))
    os.chdir(folder)
    rows = Workload(30_000, 5, 8, noise=0.1).read(0, 30_000)
    group.on_root(lambda: (np.save("in.npy", rows), np.savetxt("in.csv", rows, "%.2f", ",")))

    def trial(target, words, spare_pages, expected):
        place, name = target.rsplit(".", 1)
        write, calls = getattr(pkgutil.resolve_name(place), name), []

        def fill_and_write(*arguments, **more):
            calls.append(None)
            if group.rank == 0 and len(calls) == 1 + 2 * ("checkpoint" in name):
                fill_disk(spare_pages)
            return write(*arguments, **more)

        group.on_root(lambda: result.write_bytes(EARLIER))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(target, fill_and_write)
            status, said = quietly(words)
        assert set(group.gather_all(status)) in ({0}, {2}), said
        if group.rank == 0:
            Path("filler").unlink()
            assert bits(result) == expected if status == 0 else result.read_bytes() == EARLIER
            assert status == 0 or "no space left" in said or "MB free" in said, said
            assert not [name for name in os.listdir() if name.startswith(".")]  # noqa: PTH208
        group.meet()
        assert quietly(words)[0] == 0 and bits(result) == expected
        group.meet()
        return status

    for kind, (target, more) in WRITES.items():
        words = [*KMEANS[:4], "--max-iter", "3", "--memory", "1", "-o", "r.h5", *RESUMABLE, *more]
        result = Path("r.csv" if "r.csv" in more else "r.h5")
        if "in.csv" in more:
            words.remove("in.npy")
        assert quietly(words)[0] == 0
        expected = bits(result)
        group.meet()
        for spare_pages in np.rint(np.geomspace(1, 401, count) - 1).astype(int):
            status = trial(target, words, spare_pages, expected)
            outcomes[kind, "refused" if status else "finished"] += 1
    os.chdir("/")
    group.meet()
    group.on_root(lambda: (subprocess.run(["umount", "-l", folder]), Path(folder).rmdir()))
    return outcomes if group.rank == 0 else {}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["kill", "fill"])
    parser.add_argument("count", type=int, help="kills in all, or fills for each kind of write")
    asked = parser.parse_args()
    if asked.kind == "kill":
        with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
            outcomes = kill_trials(asked.count)
    else:
        outcomes = fill_trials(asked.count)
    for outcome, number in outcomes.items():
        print(outcome, number)
