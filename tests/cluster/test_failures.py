"""Real processes that meet signals, a killed rank, a full disk, and nothing but a network."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trials

from hpcluster.store.workload import Workload

pytestmark = pytest.mark.launches

HERE = Path(__file__).parent
LONG = ["kmeans", "in.npy", "-k", "40", "--tol", "0", "--max-iter", "400", "--search", "full"]


@pytest.fixture
def folder(tmp_path, monkeypatch, child_environment, cli):
    """Current, and with an input. Commands in this process are alone, even under mpirun."""
    for name in set(trials.os.environ) - set(child_environment):
        monkeypatch.delenv(name)
    np.save("in.npy", Workload(150_000, 5, 1, noise=1.0).read(0, 150_000))
    return tmp_path


@pytest.fixture(scope="module")
def namespaces():
    if not shutil.which("unshare") or subprocess.call(["unshare", "--net", "--mount", "true"]):
        pytest.skip("private namespaces need Linux and root")


def test_signals_stop_a_job_that_other_ranks_finish(folder, cli, child_environment):
    assert cli(*LONG, "-o", "unbroken.h5").returncode == 0
    job = trials.Ranks(3, [*LONG, "-o", "r.h5"], child_environment)
    job.wait_for("iteration   2")
    job.process.send_signal(signal.SIGUSR1)
    assert job.end() == 75 and job.said.count("stopped by SIGUSR1") == 1, job.said

    job = trials.Ranks(2, [*LONG, "-o", "r.h5", "--memory", "1M"], child_environment)
    job.wait_for("iteration")
    job.signal(1, signal.SIGTERM)  # rank 0 hears of it from rank 1 alone
    assert job.end() == 75 and "resuming" in job.said and "iteration   2" not in job.said
    assert {path.name for path in folder.iterdir()} == {"in.npy", "unbroken.h5", "r.h5.checkpoint"}

    assert "resuming" in cli(*LONG, "-o", "r.h5").stderr
    assert trials.bits("r.h5") == trials.bits("unbroken.h5")


def test_a_killed_rank(folder, child_environment):
    outcomes = trials.kill_trials(2, trials.COMMANDS[1:3], 200_000, child_environment)
    assert outcomes.total() == 2


def test_a_full_disk_during_each_kind_of_write(namespaces, launch):
    pytest.importorskip("pyarrow")
    script = "-m", "mpi4py", trials.__file__, "fill", 2
    ran = launch("unshare", "--mount", "mpirun", "-n", 2, sys.executable, *script)
    assert ran.returncode == 0, ran.stderr
    for kind in trials.WRITES.keys() - {"times"}:  # those may fit in a page that the file has
        assert f"('{kind}', 'refused')" in ran.stdout


def test_ranks_on_separate_network_namespaces(namespaces, folder, cli, launch):
    if not shutil.which("ip"):
        pytest.skip("needs the ip command, of iproute2")
    words = ["kmeans", "in.npy", "-k", 200, "--tol", 0, "--max-iter", 20, "--init", "random"]
    assert cli(*words, "-o", "alone.h5").returncode == 0
    hosts = "unshare", "--net", "--mount", "bash", HERE / "namespaces.sh"
    ran = launch(*hosts, sys.executable, "-m", "hpcluster", *words, "-o", "r.h5", cwd=folder)
    assert ran.returncode == 0 and "on 3 ranks" in ran.stdout, ran.stderr
    assert trials.bits("r.h5") == trials.bits("alone.h5")
    received = [int(line) for line in ran.stdout.splitlines()[-3:]]
    assert min(received) > 20 * 200 * 5 * 8  # each iteration's sums did cross the network


def test_a_killed_job_leaves_no_shared_memory_for_its_rerun_to_hang_on(mpirun):
    program = (
        "from hpcluster.core.parallel import world; group = world(); group.meet(); "
        "group.rank or print(open('/proc/self/maps').read())"
    )
    done = mpirun(2, "-c", program)
    assert done.returncode == 0, done.stderr
    if not (segments := [line for line in done.stdout.splitlines() if "/mpich_shm_" in line]):
        pytest.skip("this MPI does not name its shared memory as MPICH 5 does")
    assert all(line.endswith("(deleted)") for line in segments)
