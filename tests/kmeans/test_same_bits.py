"""One seed gives one answer, on any ranks, vector width and state of the kernel cache."""

import sys
from pathlib import Path

import pytest
from kmeans_on_ranks import digest

from hpcluster.core.parallel import Group, world

SCRIPT = Path(__file__).with_name("kmeans_on_ranks.py")
SMALL_KERNEL = "from hpcluster.kernels.base import hashing; print(hashing.uniforms(1, 0, 1)[0] > 0)"


@pytest.fixture(scope="module")
def alone():
    return digest(Group())


@pytest.mark.parametrize("n_ranks", [2, 3, 7, 16])
def test_any_number_of_ranks(mpirun, alone, n_ranks):
    done = mpirun(n_ranks, SCRIPT)
    assert done.stdout.split() == [alone], done.stderr


@pytest.mark.mpi
def test_the_ranks_of_this_run(alone):
    assert digest(world(), n_threads=3) == alone


def test_a_processor_with_other_vectors(launch, alone):
    from hpcluster.kernels.base.simd import LANES

    done = launch(sys.executable, SCRIPT, env={"HPCLUSTER_LANES": str(24 - LANES)})
    assert done.stdout.split() == [alone], done.stderr


def test_ranks_share_a_cold_cache_and_survive_a_damaged_one(mpirun, tmp_path):
    def run():
        done = mpirun(4, "-c", SMALL_KERNEL, env={"NUMBA_CACHE_DIR": str(tmp_path)})
        assert done.stdout.count("True") == 4, done.stderr

    run()
    (compiled,) = tmp_path.rglob("*.nbc")
    whole = compiled.read_bytes()
    compiled.write_bytes(whole[: len(whole) // 2])
    run()
    assert compiled.stat().st_size > len(whole) // 2


def test_a_cache_that_cannot_be_written(launch, tmp_path):
    (blocked := tmp_path / "file").touch()
    done = launch(sys.executable, "-c", SMALL_KERNEL, env={"NUMBA_CACHE_DIR": str(blocked / "x")})
    assert done.stdout.split() == ["True"], done.stderr
