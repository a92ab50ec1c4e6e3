"""One job under any launcher, and the cores that each process takes."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import blobs

from hpcluster.core import cgroups, cores, parallel
from hpcluster.core.launcher import launch as find_launch

HERE = Path(__file__).parent
KMEANS = [sys.executable, "-m", "hpcluster", "kmeans", "-k", 3, "--json"]
STEP = "SLURM_STEP_NUM_TASKS=5 SLURM_PROCID=0 SLURM_STEP_TASKS_PER_NODE=2(x2),1 "
SHELL = STEP + "SLURM_PTY_PORT=4000 "


@pytest.fixture
def environment(monkeypatch, child_environment):
    """environment("A=1 B=2") is all that a launcher has set."""
    for name in {*os.environ} - {*child_environment} | {"OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"}:
        monkeypatch.delenv(name, raising=False)
    return lambda text: [monkeypatch.setenv(*pair.split("=")) for pair in text.split()]


@pytest.fixture
def inputs(tmp_path):
    for number in 0, 1:
        np.save(tmp_path / f"{number}.npy", blobs(2000 + number, 4, 3)[0])
    return tmp_path


@pytest.mark.parametrize(
    "variables, rank, size, local_size",
    [
        ("", 0, 1, 1),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", 0, 1, 1),  # a batch script's shell
        ("PMI_RANK=2 PMI_SIZE=4 MPI_LOCALNRANKS=3", 2, 4, 3),
        ("PMI_ID=1 PMI_PORT=here:1 MPI_LOCALNRANKS=2", 1, None, 2),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1", 1, 2, 1),
        ("PALS_RANKID=7 PALS_LOCAL_SIZE=4 PMIX_RANK=7", 7, None, 4),
        ("ALPS_APP_PE=0", 0, None, 1),
        ("PMIX_RANK=3", 3, None, 1),
        (STEP + "SLURM_NODEID=1 PMI_RANK=0 PMI_SIZE=5", 0, 5, 2),
        (STEP + "SLURM_PROCID=4 SLURM_NODEID=2", 4, 5, 1),
        ("SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.1.0", 0, 1, 1),
        ("SLURM_STEP_NUM_TASKS=1 PMIX_RANK=2 PMIX_NAMESPACE=prterun-n1-5@1", 2, None, 1),
        (STEP + "PMI_RANK=7 PMI_SIZE=10 MPI_LOCALNRANKS=2", 7, 10, 2),  # mpirun starts a step
        (SHELL + "PMI_RANK=0 PMI_SIZE=5 PALS_RANKID=0", 0, 1, 1),
        (SHELL + "PMI_RANK=0 PMI_SIZE=1 MPI_LOCALNRANKS=1", 0, 1, 1),
        (SHELL + "PMI_SIZE=5 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", 1, 2, 1),
        (SHELL + "SLURM_TASK_PID={pid}", 0, 5, 2),  # srun --pty hpcluster
        (STEP + "SLURM_PROCID=1 HPCLUSTER_MPI=0", 0, 1, 2),
    ],
)
def test_the_innermost_launcher_is_believed(environment, variables, rank, size, local_size):
    environment(variables.format(pid=os.getpid()))
    found = find_launch()
    assert (found.rank, found.size, found.local_size) == (rank, size, local_size)


@pytest.mark.launches
def test_a_launcher_that_gives_a_rank_but_no_size_starts_one_job(launch, inputs):
    """The launcher's own size is hidden. MPICH's -pmi-port does that, as Cray's launchers do."""
    hidden = ["env", "-u", "OMPI_COMM_WORLD_SIZE"]
    if "Open MPI" not in launch("mpirun", "--version").stdout:
        hidden = ["-pmi-port"]
    ran = launch("mpirun", "-n", 2, *hidden, *KMEANS, "0.npy", cwd=inputs)
    assert ran.returncode == 0 and json.loads(ran.stdout)["n_ranks"] == 2, ran.stderr


@pytest.mark.launches
def test_different_inputs_are_refused_unless_each_works_alone(launch, inputs):
    apart = ["mpirun", "-n", 1, *KMEANS, "0.npy", ":", "-n", 1, *KMEANS, "1.npy"]
    ran = launch(*apart, cwd=inputs)
    assert ran.returncode == 2 and ran.stderr.count("HPCLUSTER_MPI=0") == 1
    assert not list(inputs.glob("*.h5"))
    assert launch(*apart, cwd=inputs, env={"HPCLUSTER_MPI": "0"}).returncode == 0
    assert sorted(path.name for path in inputs.glob("*.h5")) == ["0.kmeans.h5", "1.kmeans.h5"]


@pytest.mark.mpi(min_size=2)
def test_what_may_differ_between_ranks(tmp_path, monkeypatch, capsys):
    from hpcluster.cli.main import run

    group = parallel.world()
    (own := tmp_path / str(group.rank)).mkdir()
    np.save(own / "in.npy", blobs(2000, 4, 3)[0])
    monkeypatch.chdir(own)

    def said(*words):
        status = run(["kmeans", *map(str, words)])
        return status, group.broadcast(capsys.readouterr().err)

    common = group.broadcast(own / "in.npy")
    status, message = said(
        common, "-k", 3, "--threads", 1 + group.rank, "--memory", f"{1 + group.rank}G"
    )
    assert status == 0, message
    status, message = said("in.npy", "-k", 3, "--overwrite")
    assert status == 2 and "would read" in message and "HPCLUSTER_MPI=0" in message
    status, message = said(common, "-k", 3, *["--no-such-option"] * group.rank)
    assert status == 2 and "--no-such-option" in message


def test_mpi_can_be_demanded_and_asks_only_for_funneled_threads(launch):
    script = (
        "from hpcluster.core.parallel import world; print(world().library() != 'none'); "
        "from mpi4py import MPI; print(MPI.Query_thread() == MPI.THREAD_FUNNELED)"
    )
    ran = launch(sys.executable, "-c", script, env={"HPCLUSTER_MPI": "1"})
    assert ran.stdout.split() == ["True", "True"], ran.stderr


def test_ranks_that_share_cores_start_mpi_so_that_it_yields(launch):
    script = (
        "from hpcluster.core import parallel; parallel.is_crowded = lambda: True; "
        "parallel.world(); from mpi4py import MPI; print(MPI.Query_thread() == MPI.THREAD_MULTIPLE)"
    )
    ran = launch(sys.executable, "-c", script, env={"HPCLUSTER_MPI": "1"})
    assert ran.stdout.split() == ["True"], ran.stderr


def test_a_switch_that_means_nothing_is_refused(environment):
    environment("HPCLUSTER_MPI=no")
    with pytest.raises(ValueError, match="set it to 0"):
        parallel.world()


def test_commands_typed_in_the_shell_of_srun(with_slurm, inputs):
    ran = with_slurm(sys.executable, HERE / "interactive_session.py", cwd=inputs)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    n_ranks = {it.stem: json.loads(it.read_text())["n_ranks"] for it in inputs.glob("*.json")}
    assert n_ranks == {"plain": 1, "one": 1, "two": 2, "step": 2}, ran.stdout


@pytest.mark.mpi
def test_a_gather_too_large_for_one_call(monkeypatch):
    group = parallel.world()
    monkeypatch.setattr(parallel, "_MOST_GATHERED_BYTES", 1000)
    for length in 3, 3000:
        parts = group.gather_all(np.full(length * group.rank, group.rank))
        assert [it.tolist() for it in parts] == [[r] * length * r for r in range(group.size)]
    assert group.combine([group.rank], list.__add__) == list(range(group.size))
    assert group.total_before(group.rank + 1) == group.rank * (group.rank + 1) // 2


@pytest.fixture
def machine(environment, monkeypatch):
    """A node of 16 cores, of which this process is bound to `bound`."""

    def machine(variables, bound=16, container=2**31):
        environment(variables)
        monkeypatch.setattr(cores, "usable_cores", lambda pid=0: set(range(16 if pid else bound)))
        monkeypatch.setattr(cores, "_container_cores", lambda: container)
        return [set(range(bound))]

    return machine


def test_a_rank_that_is_bound_to_one_core_says_so(machine):
    node = machine("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", bound=1)
    assert cores.share_of_cores(node) == 1
    for n_threads, said in (1, "bound to 1 of this node's 16"), (8, "8 threads share 1 core"):
        remark = cores.remark_on_cores(node, n_threads)
        assert said in remark and "--bind-to none" in remark


def test_a_container_s_share_of_the_processors_is_counted_and_said(machine, cli, monkeypatch):
    node = machine("", container=4)
    assert (cores.share_of_cores(node), cores.share_of_cores(node * 2)) == (4, 2)
    assert "16 threads will wait" in cores.remark_on_cores(node, 16)
    monkeypatch.setattr(parallel, "usable_cores", cores.usable_cores)
    assert "4 threads a rank, since the container" in cli("kmeans", "--dry-run").stderr


@pytest.mark.parametrize("bound, share", [(16, 4), (4, 4), (1, 1)])
def test_processes_that_work_alone_still_share_the_node(machine, bound, share):
    node = machine("HPCLUSTER_MPI=0 PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=4", bound)
    assert cores.share_of_cores(node) == share
    assert cores.remark_on_cores(node, share) is None


@pytest.mark.parametrize(
    "line, files, limits",
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}, [1.5]),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, [2]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_a_container_s_limit_is_found(tmp_path, line, files, limits):
    texts = {"proc/self/cgroup": line} | {f"sys/fs/cgroup/{name}": files[name] for name in files}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroups.processor_limits(tmp_path)) == limits
