"""k-means gives the same bits on an old processor, and without what only Linux has."""

import mmap
import os
import platform
import sys

import numpy as np
import pytest
from reference import blobs, costs
from trials import bits

from hpcluster.kernels.search.packing import PAIRS_ARE_FAST

# Numba then compiles for a processor of 2008, and NumPy keeps to its oldest loops.
OLD_PROCESSOR = {
    "NUMBA_CPU_NAME": "nehalem",
    "NUMBA_CPU_FEATURES": "+sse4.2,+popcnt",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX2 FMA3 AVX512F AVX512_ICL AVX512_SPR",
}
SCRIPT = """
import sys
from hpcluster.cli.main import run
from hpcluster.kernels.base.cache import processor_name
print(processor_name(), run(sys.argv[1:]))
"""
WALK = """
import numpy as np
from reference import shard_of
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import EUCLIDEAN
rows, walk = np.load("in.npz").values()
shard = shard_of(rows, n_threads=1)
search, (block,) = make_search(shard, EUCLIDEAN, walk[0], "elkan", 9), shard.blocks
print(type(search).__name__)
for centers in walk:
    search.aim(centers)
    search.relabel(block, block.labels)
    print(block.labels.tolist())
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 belongs to x86")
def test_a_processor_without_avx2(cli, launch, tmp_path):
    np.save("in.npy", blobs(8000, 72, 40)[0].astype(np.float32))
    words = "kmeans", "in.npy", "-k", 400
    assert cli(*words, "-o", "new.h5").returncode == 0
    script = sys.executable, "-c", SCRIPT
    ran = launch(*script, *words, "-o", "old.h5", cwd=tmp_path, env=OLD_PROCESSOR, timeout=400)
    assert ran.stdout.splitlines()[-1:] == ["nehalem 0"], ran.stderr
    assert bits("old.h5") == bits("new.h5")


@pytest.mark.skipif(not PAIRS_ARE_FAST, reason="this processor has no AVX2")
def test_bounds_for_wide_rows_without_byte_instructions(launch, tmp_path):
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt"}
    rng = np.random.default_rng(0)
    rows = rng.integers(3, size=(500, 50)).astype(np.float32)
    walk = rows[:70] + rng.normal(size=(5, 70, 50)) * np.c_[[0, 0.1, 0.01, 0.01, 0]][:, None]
    np.savez(tmp_path / "in.npz", rows=rows, walk=walk)
    ran = launch(sys.executable, "-c", WALK, cwd=tmp_path, env=haswell, timeout=400)
    expected = [costs(rows, centers).argmin(axis=1).tolist() for centers in walk]
    assert ran.stdout.splitlines() == ["ElkanSearch", *map(str, expected)], ran.stderr


def test_a_system_without_the_calls_of_linux(cli, monkeypatch):
    """As macOS is. The table is converted, and its rows are streamed."""
    np.savetxt("in.csv", blobs(20_000, 4, 3)[0], "%.3f", ",")
    words = "kmeans", "in.csv", "-k", 3, "--memory", 1, "--quiet"
    assert cli(*words, "-o", "linux.h5").returncode == 0
    for name in "sched_getaffinity", "posix_fadvise", "posix_fallocate", "fdatasync", "pipe2":
        monkeypatch.delattr(os, name, raising=False)
    for name in "MADV_HUGEPAGE", "MAP_POPULATE":
        monkeypatch.delattr(mmap, name, raising=False)
    monkeypatch.setattr("hpcluster.shard.memory.disk._NO_WAIT", None)
    for module in "core.cgroups", "shard.memory.limits":
        monkeypatch.setattr(f"hpcluster.{module}.text_of", lambda path: "")
    monkeypatch.setattr("ctypes.CDLL", lambda name: object())
    assert cli(*words, "-o", "other.h5").returncode == 0
    assert bits("other.h5") == bits("linux.h5")
