"""Fixtures for all tests. Under mpirun, all ranks run the `mpi` tests and share out the rest."""

import os
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import settings

from hpcluster.core.launcher import launcher_rank, launcher_size

REPOSITORY = Path(__file__).resolve().parent.parent
# What a launcher leaves in the environment would make a child believe that it is a rank.
LAUNCHER_VARIABLES = re.compile(
    r"(PMIX?|OMPI|PRTE|OPAL|HYDI|HYDRA|MV2|PALS|ALPS|FLUX)_|MPI_LOCAL|SLURM_(STEP|PROCID)"
    r"|HPCLUSTER_MPI$"
)
# Runs a command beside a SLURM that ends with it.
WITH_SLURM = Path(
    os.environ.get("HPCLUSTER_WITH_SLURM") or REPOSITORY.parent / "shared/tools/with-slurm"
)
# Every new SLURM numbers its jobs from 1, and MPICH names its shared memory by them.
OWN_MEMORY = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"
ELSEWHERE = pytest.StashKey[bool]()  # another rank runs this test

os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # tests start more ranks than cores
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Importing netCDF4 would point this at its own plugins, which do not work with h5py's library.
os.environ.setdefault("HDF5_PLUGIN_PATH", "")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "processes: starts processes of its own; set by fixture")
    config.addinivalue_line("markers", "launches: starts MPI ranks; set by fixture, or by hand")


@pytest.hookimpl(tryfirst=True)  # before -m looks at the markers
def pytest_collection_modifyitems(items):
    for item in items:
        if "child_environment" in item.fixturenames:
            item.add_marker("processes")
        if {"mpirun", "with_slurm"} & set(item.fixturenames):
            item.add_marker("launches")
    if (size := launcher_size()) == 1:
        return
    items.sort(key=lambda item: not item.get_closest_marker("mpi"))  # while the ranks are in step
    for item in items:
        owner = 1 + zlib.crc32(item.path.name.encode()) % (size - 1)
        if item.get_closest_marker("processes"):
            owner = 0
        if owner != launcher_rank() and not item.get_closest_marker("mpi"):
            item.add_marker(pytest.mark.skip(f"rank {owner} runs it"))
            item.stash[ELSEWHERE] = True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test may not skip if it uses a fixture that HPCLUSTER_REQUIRE names."""
    report = yield
    required = set(os.environ.get("HPCLUSTER_REQUIRE", "").split()) & set(item.fixturenames)
    excused = ELSEWHERE in item.stash or item.get_closest_marker("mpi")
    if required and report.skipped and not excused and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"HPCLUSTER_REQUIRE names {min(required)}: {report.longrepr[-1]}"
    return report


def pytest_unconfigure():
    from hpcluster.core.parallel import world

    with world().together(patient=True):  # or ranks that are done would poll in MPI_Finalize
        pass


@pytest.fixture(scope="session")
def child_environment():
    """The environment for any process that a test starts."""
    kept = {name: it for name, it in os.environ.items() if not LAUNCHER_VARIABLES.match(name)}
    return kept | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(REPOSITORY), str(REPOSITORY / "tests/support")]),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }


@pytest.fixture(scope="session")
def launch(child_environment):
    """launch(*words, cwd=, env=, timeout=) runs a program to its end; a hang fails the test."""

    def launch(*words, cwd=None, env=None, timeout=180):
        words = [str(word) for word in words]
        with subprocess.Popen(
            words,
            cwd=cwd,
            env=child_environment | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, 9)
                pytest.fail(f"{words} did not end within {timeout} s")
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    return launch


@pytest.fixture(scope="session")
def mpirun(launch, child_environment):
    """mpirun(3, "-m", "hpcluster.kmeans", ...) runs Python on that many ranks; see `launch`."""
    launcher = shutil.which("mpirun", path=child_environment["PATH"])
    assert launcher, 'mpirun was not found; load an MPI module, or: pip install ".[mpich]"'
    return lambda n, *words, **how: launch(launcher, "-n", n, sys.executable, *words, **how)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """cli("kmeans", path, "-k", 3) runs a command in this process, with tmp_path as its folder."""
    from hpcluster.cli.main import run

    monkeypatch.chdir(tmp_path)

    def cli(*words):
        words = [str(word) for word in words]
        capsys.readouterr()
        with monkeypatch.context() as alone:
            for name in filter(LAUNCHER_VARIABLES.match, list(os.environ)):
                alone.delenv(name)
            status = run(words)
        return subprocess.CompletedProcess(words, status, *capsys.readouterr())

    return cli


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which are not part of the repository; see data/README.md."""
    folder = Path(os.environ.get("HPCLUSTER_DATA") or REPOSITORY.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip(f"the public data sets are not in {folder}; set HPCLUSTER_DATA")
    return folder


@pytest.fixture
def with_slurm(launch, tmp_path_factory):
    """with_slurm(*words, cwd=) runs a program beside a SLURM, which sbatch and srun then find."""
    missing = [
        name for name in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(name)
    ]
    if missing or not WITH_SLURM.exists():
        pytest.skip(f"needs SLURM ({', '.join(missing)}) and a starter for it at {WITH_SLURM}")
    if subprocess.call(["unshare", "--net", "--mount", "--pid", "--fork", "true"]):
        pytest.skip("SLURM runs in private namespaces, which need root")
    open_mpi = "Open MPI" in launch("mpirun", "--version").stdout

    def with_slurm(*words, cwd):
        env = {
            "SLURM_MPI_TYPE": "pmix",
            # Every new SLURM numbers its jobs from 1, and PMIx names its folders by them.
            "SLURM_PMIX_TMPDIR": str(tmp_path_factory.mktemp("pmix")),
            "PMIX_MCA_gds": "hash",
            "OMPI_MCA_btl_tcp_if_include": "lo",
        }
        return launch(
            *OWN_MEMORY, WITH_SLURM, *words, cwd=cwd, env=env if open_mpi else None, timeout=400
        )

    if open_mpi and "up" not in with_slurm("srun", "echo", "up", cwd=None).stdout:
        pytest.skip("Open MPI needs SLURM's PMIx plugin; on Debian, install libpmix-dev")
    # The nodes that one job may span. They are one machine, where two PMIx servers collide.
    with_slurm.n_nodes = 1 if open_mpi else 2
    return with_slurm
