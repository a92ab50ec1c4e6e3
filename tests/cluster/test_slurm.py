"""The batch scripts, on a real SLURM: with pmi2 under MPICH, and with pmix under Open MPI."""

import json
from pathlib import Path

import numpy as np
import pytest
from trials import bits

from hpcluster.store.workload import Workload

HERE = Path(__file__).resolve().parent
LONG = "kmeans", "my points.npy", "-k", 200, "--tol", 0, "--max-iter", 600, "--search", "full"


def test_batch_scripts(cli, with_slurm, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    folder = tmp_path / "my work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    # So many that the long job is still iterating when its signal comes.
    np.save("my points.npy", Workload(600_000, 5, 5, noise=0.5).read(0, 600_000))
    alone = {"long": LONG, "kmeans": (*LONG[:3], 5), "clubs": ("clubs", "my points.npy")}
    for name, words in alone.items():
        assert cli(*words, "-o", f"{name}.h5").returncode == 0
    ran = with_slurm("bash", HERE / "slurm_session.sh", with_slurm.n_nodes, *LONG, cwd=folder)
    logs = "\n".join(path.read_text() for path in sorted(folder.glob("*.log")))
    assert ran.returncode == 0, ran.stderr + logs

    for name in alone:
        assert bits(f"my {name}.h5") == bits(f"{name}.h5")
    assert bits("my threads.h5") == bits("my study/result.h5") == bits("kmeans.h5")
    shapes = (
        ("4 ranks", "2 ranks x 2 threads")
        if with_slurm.n_nodes == 2
        else ("2 ranks", "x 2 threads")
    )
    for said in "stopped by SIGUSR1", "run 2 of job", "resuming", *shapes:
        assert said in logs
    assert "SLURM's limit, 1.5 GiB" in logs
    assert "same inertia" in logs and Path("my study/speedup.png").read_bytes()[1:4] == b"PNG"
    assert "--mpi" in Path("wrong.log").read_text() and not Path("wrong.h5").exists()


def test_speedup(cli, tmp_path):
    pytest.importorskip("matplotlib")
    for n_ranks, seconds in (8, 5.0), (2, 16.0):
        facts = {"n_ranks": n_ranks, "inertia": 1.5, "seconds": {"reading": 1, "total": seconds}}
        (tmp_path / f"{n_ranks}.json").write_text(json.dumps(facts))
    ran = cli("speedup", "8.json", "2.json", "-o", "plot.svg")
    assert ran.stdout.splitlines()[2].split() == ["8", "5.00", "3.20", "80%"]
    assert "measured" in (tmp_path / "plot.svg").read_text()
    (tmp_path / "cut.json").write_text("")
    ran = cli("speedup", "cut.json", "-o", "other.svg")
    assert ran.returncode == 2 and "cut.json" in ran.stderr
