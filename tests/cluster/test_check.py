"""`hpcluster check` passes a sound installation, and names the remedy for each fault."""

import errno
import json
from pathlib import Path

import pytest

from hpcluster.cli import findings
from hpcluster.cli.main import run
from hpcluster.core.parallel import world
from hpcluster.pipeline.rehearsal import Rehearsal, every_rehearsal


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Runs it on this run's ranks, with one small fit. Gives the status and findings by subject."""
    monkeypatch.chdir(world().broadcast(tmp_path))
    small = [every_rehearsal()[0]._replace(n_samples=3000)]
    monkeypatch.setattr(findings, "every_rehearsal", lambda: small)

    def check():
        status = run(["check", "--json"])
        out, err = world().broadcast(tuple(capsys.readouterr()))
        found = {it["subject"]: it for it in json.loads(out)["findings"]}
        failed = [it for it in found.values() if it["status"] == "FAILED"]
        assert status == (2 if failed else 0) and all(it["remedy"] in err for it in failed)
        return {it["subject"]: it["text"] + "; " + it["remedy"] for it in failed}, found

    return check


def test_a_sound_installation(mpirun, tmp_path):
    ran = mpirun(2, "-m", "hpcluster", "check", cwd=tmp_path, timeout=600)
    assert ran.returncode == 0 and "FAILED" not in ran.stdout, ran.stdout + ran.stderr
    for said in "ranks: 2", "shared and lockable", "clubs", "on 2 ranks gave the same bits":
        assert said in ran.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.mpi
def test_a_cache_that_one_rank_cannot_write(check, monkeypatch):
    if world().rank == world().size - 1:
        monkeypatch.setattr(findings, "cache_root", lambda: Path(__file__, "kernels"))
    failed, _ = check()
    assert list(failed) == ["kernel cache"] and "NUMBA_CACHE_DIR" in failed["kernel cache"]


@pytest.mark.mpi
def test_a_file_system_without_locks_is_only_warned_of(check, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.lockf", refuse)
    failed, found = check()
    assert not failed and "no locks" in found["working folder"]["text"]


@pytest.mark.mpi(min_size=2)
def test_locks_that_hold_only_within_a_node(check, monkeypatch):
    monkeypatch.setattr("fcntl.lockf", lambda *_: None)
    assert "only within a node" in check()[1]["working folder"]["text"]


@pytest.mark.mpi(min_size=2)
def test_a_working_folder_that_is_not_shared(check, monkeypatch):
    here, real_open = Path.cwd(), Path.open
    if world().rank == 1:
        absent = here / "absent" / "file"
        monkeypatch.setattr(
            Path,
            "open",
            lambda it, *a, **k: real_open(absent if it.parent == here else it, *a, **k),
        )
    failed, _ = check()
    assert list(failed) == ["working folder"] and "1 rank cannot see" in failed["working folder"]


@pytest.mark.mpi(min_size=2)
def test_ranks_with_different_software(check, monkeypatch):
    if world().rank == 1:
        monkeypatch.setattr("hpcluster.__version__", "0.0.1")
    assert "hpcluster 0.0.1" in check()[0]["software"]


@pytest.mark.mpi(min_size=2)
def test_a_rank_that_computes_other_bits(check, monkeypatch):
    real_fit = Rehearsal.fit

    def slightly_wrong(rehearsal, group):
        fitted = real_fit(rehearsal, group)
        fitted.model.centers[0, 0] += 1e-9 * (group.size == 1)
        return fitted

    if world().rank == 1:
        monkeypatch.setattr(Rehearsal, "fit", slightly_wrong)
    assert "other bits than 1 rank" in check()[0]["small fit"]
