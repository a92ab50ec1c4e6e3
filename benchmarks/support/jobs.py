"""Starting hpcluster's commands as users do, and reading what they leave."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py

MPIRUN = str(Path(sys.executable).with_name("mpirun"))
if not Path(MPIRUN).exists():
    MPIRUN = "mpirun"


def command(*words: object, ranks: int = 1) -> list[str]:
    launcher = [MPIRUN, "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, sys.executable, "-m", "hpcluster", *map(str, words)]


def run(words: list[str], timeout: float = 3600) -> dict:
    """The summary of a command given --json, with `peak`: the bytes of its largest process."""
    limited = ["timeout", str(timeout), *words]
    with subprocess.Popen(limited, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed")
    return json.loads(printed) | {"peak": usage.ru_maxrss * 1024}


def apart(function, *arguments):
    """Call it in a process of its own, since a command's `peak` is at least this one's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def generate(path: Path, rows: int, dims: int, clusters: int = 32, noise: float = 0.1) -> None:
    """The paper's workload, unless the file is there."""
    if not path.exists():
        shape = ["--rows", rows, "--dims", dims, "--clusters", clusters, "--noise", noise]
        run(command("generate", "-o", path, *shape, "--json", "--quiet"))


def bits(path: Path) -> str:
    """A digest of a result's labels, centres, sizes and inertia."""
    with h5py.File(path, locking=False) as file:
        digest = hashlib.sha256(repr((file.attrs["inertia"], file.attrs["n_iter"])).encode())
        for dataset in file["labels"], file["centers"], file["sizes"]:
            for start in range(0, len(dataset), 1 << 22):
                digest.update(dataset[start : start + (1 << 22)])
    return digest.hexdigest()[:12]
