"""A job that is stopped anywhere resumes to the bits of an unbroken one."""

import itertools
import json
import os
import signal
import threading
import time
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

from hpcluster.cli import labelling, signals
from hpcluster.cli.resuming import Checkpoints
from hpcluster.core.errors import InputError
from hpcluster.source import Source
from hpcluster.store import checkpoint
from hpcluster.store.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from hpcluster.store.inputs import fingerprint
from hpcluster.store.outputs.lock import sole_job
from hpcluster.store.outputs.output import Output
from hpcluster.store.workload import Workload

KMEANS = ("kmeans", "in.npy", "-k", 7, "--tol", 0, "--max-iter", 4)


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    rows = Workload(3000, 5, 4, noise=0.1, seed=2).read(0, 3000)
    np.save(tmp_path / "in.npy", rows)
    matrix = sparse.random(600, 400, 0.03, "csr", np.float32, random_state=0)
    with h5py.File(tmp_path / "sparse.h5", "w") as file:
        group = file.create_group("data")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})
        for name in "data", "indices", "indptr":
            group[name] = getattr(matrix, name)


def answer(path):
    """All of a result that does not describe the run itself."""
    found = {}

    def note(name, item):
        if isinstance(item, h5py.Dataset) and not name.startswith("seconds"):
            found[name] = np.asarray(item[()]).tolist()

    with h5py.File(path) as file:
        file.visititems(note)
        return repr([found, *(file.attrs[name] for name in ("inertia", "n_iter", "converged"))])


@pytest.fixture
def stopped(cli, monkeypatch):
    """Runs a command into r.h5, with a signal at its chance number `at` to write a checkpoint."""

    def stopped(*words, at=3, number=signal.SIGUSR1):
        keep, chances = Checkpoints.keep, itertools.count(1)

        def keep_and_signal(self, key, state):
            stopped.keys.append(key)
            if next(chances) == at:
                signal.raise_signal(number)
            keep(self, key, state)

        with monkeypatch.context() as patch:
            patch.setattr(Checkpoints, "keep", keep_and_signal)
            return cli(*words, "-o", "r.h5")

    stopped.keys = []
    return stopped


@pytest.mark.parametrize(
    "words",
    [
        (*KMEANS, "--n-init", 2),
        (*KMEANS, "--init", "k-means++", "--memory", 1),
        (*KMEANS, "--init", "maxmin", "--theta", 0.6),
        ("kmeans", "sparse.h5", "-k", 3, "--max-iter", 3, "--metric", "cosine"),
        ("kmeans", "in.npy", "-k", "2:5", "--max-iter", 3),
        ("kmeans", "in.npy", "-k", "auto", "--max-iter", 3),
        (*KMEANS, "--metric", "manhattan"),
        ("clubs", "in.npy", "--rules", "paper"),
        ("pic", "in.npy", "-k", 4),
        ("clubs", "in.npy"),
    ],
    ids=lambda words: " ".join(map(str, words)),
)
def test_stopped_at_every_chance(cli, stopped, tmp_path, words):
    assert stopped(*words, at=None).returncode == 0
    expected, unbroken = answer(tmp_path / "r.h5"), stopped.keys.copy()
    (tmp_path / "r.h5").unlink()
    stopped.keys.clear()
    for attempt in range(len(unbroken)):
        ran = stopped(*words, "--threads", 1 + attempt % 2, at=1)
        assert ran.returncode == 75 and "r.h5.checkpoint" in ran.stderr, ran.stderr
        assert ("resuming" in ran.stderr) == (attempt > 0)
        assert not (tmp_path / "r.h5").exists()
    assert cli(*words, "-o", "r.h5").returncode == 0
    assert stopped.keys == unbroken  # no step was done twice
    assert answer(tmp_path / "r.h5") == expected
    assert {path.name for path in tmp_path.iterdir()} == {"in.npy", "sparse.h5", "r.h5"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_other_signals(stopped, tmp_path, number):
    handler = signal.getsignal(number)
    ran = stopped(*KMEANS, number=number)
    assert ran.returncode == 75 and number.name in ran.stderr
    assert read_checkpoint(tmp_path / "r.h5.checkpoint").states
    assert signal.getsignal(number) is handler


def test_predict_stops_within_its_pass(cli, monkeypatch, tmp_path):
    cli(*KMEANS, "-o", "model.h5")
    with monkeypatch.context() as patch:
        patch.setattr(
            Source, "describe_reading", lambda _: signal.raise_signal(signal.SIGTERM) or ""
        )
        assert cli("predict", "model.h5", "in.npy", "-o", "r.h5").returncode == 75
    assert not (tmp_path / "r.h5").exists()
    assert cli("predict", "model.h5", "in.npy", "-o", "r.h5").returncode == 0
    with h5py.File(tmp_path / "r.h5") as new, h5py.File(tmp_path / "model.h5") as old:
        assert np.array_equal(new["labels"], old["labels"])


def test_a_long_conversion_is_broken_off(cli, monkeypatch, tmp_path):
    from hpcluster.store.inputs import sharing

    def never_ends(*_):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)

    monkeypatch.setattr(signals, "_GRACE_SECONDS", 0.05)
    monkeypatch.setattr(sharing, "open_described", never_ends)
    ran = cli(*KMEANS)
    assert ran.returncode == 75 and "before any work" in ran.stderr
    assert len(list(tmp_path.iterdir())) == 2


def test_a_signal_saves_at_once_while_the_job_is_busy(cli, monkeypatch, tmp_path):
    """As it must where SIGKILL follows, before the job reaches its next block."""
    finish, seen = labelling.Course._finish, []

    def busy(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        for _ in range(2000):
            if (tmp_path / "in.kmeans.h5.checkpoint").exists():
                seen.append(True)
                break
            threading.Event().wait(0.01)
        finish(*arguments)

    monkeypatch.setattr(labelling.Course, "_finish", busy)
    assert cli(*KMEANS).returncode == 75 and seen


def test_a_second_ctrl_c_ends_the_job_at_once(cli, monkeypatch):
    def busy(*_):
        signal.raise_signal(signal.SIGINT)
        monkeypatch.setattr(signals, "_GRACE_SECONDS", 0.001)
        time.sleep(0.002)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(labelling.Course, "_finish", busy)
    assert cli(*KMEANS).returncode == 130


@pytest.mark.parametrize("every, written", [(0, True), (300, False)])
def test_the_timer(cli, monkeypatch, tmp_path, every, written):
    monkeypatch.setattr(labelling.Course, "_finish", None)
    with pytest.raises(TypeError):
        cli(*KMEANS, "-o", "r.h5", "--checkpoint-every", every)
    assert (tmp_path / "r.h5.checkpoint").exists() == written


@pytest.mark.parametrize(
    "change, named",
    [
        (("-k", 6), "-k 7, not 6"),
        (("--seed", 1), "--seed 0, not 1"),
        (("--scale", "standard"), "--scale none"),
        (("--max-iter", 9), "--max-iter"),
        (("--init", "random"), "--init"),
        (("--columns", "0,1"), "other data"),
    ],
)
def test_other_options_are_refused(cli, stopped, tmp_path, change, named):
    stopped(*KMEANS)
    before = (tmp_path / "r.h5.checkpoint").read_bytes()
    ran = cli(*KMEANS, "-o", "r.h5", "--overwrite", *change)
    assert ran.returncode == 2 and "r.h5.checkpoint" in ran.stderr and named in ran.stderr
    assert (tmp_path / "r.h5.checkpoint").read_bytes() == before


def test_data_counts_by_content_and_resources_not_at_all(cli, stopped, tmp_path):
    stopped(*KMEANS)
    assert "the command kmeans" in cli("clubs", "in.npy", "-o", "r.h5").stderr
    (tmp_path / "in.npy").rename(tmp_path / "moved.npy")
    rows = np.load(tmp_path / "moved.npy")
    rows[1234, 1] += 1
    np.save(tmp_path / "in.npy", rows)
    ran = cli(*KMEANS, "-o", "r.h5")
    assert ran.returncode == 2 and "other data" in ran.stderr
    resources = "--memory", "1K", "--search", "full", "--no-balance", "--checkpoint-every", 1
    ran = cli("kmeans", "moved.npy", *KMEANS[2:], "-o", "r.h5", *resources)
    assert ran.returncode == 0 and "resuming" in ran.stderr


@pytest.mark.parametrize("saved_by", ["this version", "0.1.0"])
def test_a_large_input_resumes_by_its_time(cli, stopped, tmp_path, monkeypatch, saved_by):
    monkeypatch.setattr(fingerprint, "_WHOLE_BYTES", 0)
    os.utime(tmp_path / "in.npy", (5.25, 5.25))
    with monkeypatch.context() as patch:
        if saved_by == "0.1.0":
            patch.setattr(fingerprint, "_NANOSECONDS", 1)  # which it counted
        stopped(*KMEANS)
    if saved_by == "this version":
        os.utime(tmp_path / "in.npy", (5, 5))  # as in a copy by tar
    ran = cli(*KMEANS, "-o", "r.h5")
    assert ran.returncode == 0 and "resuming" in ran.stderr


def test_any_damage_is_refused_by_name(cli, stopped, tmp_path):
    stopped(*KMEANS)
    path = tmp_path / "r.h5.checkpoint"
    whole = path.read_bytes()
    for at in [*range(0, len(whole), 37), len(whole) - 1]:
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="damaged"):
                read_checkpoint(path)
    ran = cli(*KMEANS, "-o", "r.h5")
    assert ran.returncode == 2 and "r.h5.checkpoint is damaged" in ran.stderr


def test_a_later_format_is_refused(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 99)
        write_checkpoint(tmp_path / "c", Checkpoint({}, {}))
    with pytest.raises(InputError, match="format version 99"):
        read_checkpoint(tmp_path / "c")


VALUES = st.one_of(
    arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
    st.floats().map(np.float64),
    st.floats() | st.integers() | st.booleans() | st.text() | st.none(),
)


@settings(max_examples=40)
@given(st.dictionaries(st.text(), st.dictionaries(st.text(), VALUES, max_size=4), max_size=3))
def test_states_come_back_exactly(tmp_path_factory, states):
    def exactly(states):
        return [
            (
                key,
                name,
                type(it),
                (it.dtype, it.shape, it.tobytes()) if hasattr(it, "dtype") else repr(it),
            )
            for key, state in states.items()
            for name, it in state.items()
        ]

    path = tmp_path_factory.getbasetemp() / "states.checkpoint"
    write_checkpoint(path, Checkpoint({"seed": 1}, states))
    assert exactly(read_checkpoint(path).states) == exactly(states)
    assert json.loads(zipfile.ZipFile(path).read("manifest.json"))["identity"] == {"seed": 1}


def test_a_second_job_on_one_output_is_refused(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("hpcluster.store.outputs.lock._PATIENCE_SECONDS", 0)
    (tmp_path / "link.h5").symlink_to("r.h5")
    with sole_job(Output(Path("r.h5"))):
        for name in "r.h5", "link.h5":
            ran = cli(*KMEANS, "-o", name, "--overwrite")
            assert ran.returncode == 2 and f"another job (process {os.getpid()}" in ran.stderr
        assert cli(*KMEANS, "-o", "other.h5").returncode == 0
    assert cli(*KMEANS, "-o", "r.h5").returncode == 0


def test_a_file_system_without_locks_works(cli, monkeypatch):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("fcntl.lockf", refuse)
    assert cli(*KMEANS, "--checkpoint-every", 0).returncode == 0
