"""Layouts of ranks, and the other methods on several ranks and across a restart."""

import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import reference

from hpcluster import KMeans
from hpcluster.core.errors import InputError, Stopped
from hpcluster.core.monitor import Monitor
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.pic.fit import fit_pic
from hpcluster.selection.fit import fit_chosen


def test_every_method_and_layout_gives_the_same_bits(mpirun):
    done = mpirun(4, "-m", "mpi4py", Path(__file__).with_name("methods_on_ranks.py"), timeout=400)
    assert done.stdout.count("same") == 4, done.stderr


def test_divided_centres_on_streamed_rows_with_gaps(cli, mpirun, tmp_path):
    rows, _ = reference.blobs(300_000, 8, 6, dtype=float)
    rows[::1000, 3] = np.nan
    np.save(tmp_path / "in.npy", rows)
    words = shlex.split("in.npy -k 6 --init random --max-iter 4 --missing skip --scale standard")
    assert cli("kmeans", *words, "-o", "one.h5").returncode == 0
    more = shlex.split("--split centers --memory 4M --checkpoint-every 0 -o two.h5")
    done = mpirun(2, "-m", "hpcluster.kmeans", *words, *more, cwd=tmp_path)
    assert "streamed" in done.stderr and "split 1x2" in done.stderr, done.stderr
    with h5py.File(tmp_path / "one.h5") as one, h5py.File(tmp_path / "two.h5") as two:
        assert all(np.array_equal(one[name], two[name]) for name in ("labels", "centers", "sizes"))


def test_streamed_rows_give_the_same_answers(cli, tmp_path):
    np.save(tmp_path / "in.npy", reference.blobs(200_000, 8, 4, dtype=float)[0])
    for command in "kmeans -k 3:5", "kmeans -k 4 --metric manhattan", "pic -k 4 --landmarks 40":
        words = *shlex.split(command), "in.npy", "--overwrite", "-o"
        assert cli(*words, "held.h5").returncode == 0
        assert "streamed" in cli(*words, "read.h5", "--memory", "2M").stderr
        with h5py.File(tmp_path / "held.h5") as held, h5py.File(tmp_path / "read.h5") as read:
            assert all(np.array_equal(held[name], read[name]) for name in ("labels", "centers"))


@pytest.mark.parametrize(
    "split, message", [("2x2", "needs 4 ranks"), ("0x1", "unknown"), (2, "unknown")]
)
def test_a_layout_that_does_not_fit_is_refused(split, message):
    with pytest.raises(InputError, match=message):
        KMeans(2, split=split).fit(np.eye(4))


@pytest.mark.parametrize(
    "fit, options",
    [
        (fit_kmeans, {"metric": "manhattan", "init": "maxmin", "theta": 0.5, "tol": 0}),
        (fit_kmeans, {"metric": "msd", "init": "random", "tol": 0}),
        (fit_chosen, {"n_clusters": "1:5"}),
        (fit_chosen, {"n_clusters": "auto"}),
        (fit_pic, {"algorithm": "pic", "n_landmarks": 60, "max_iter": 2000}),
    ],
)
def test_a_resumed_run_ends_the_same(fit, options, tmp_path):
    rows, journal = (
        reference.blobs(3000, 3, 4, spread=0.08)[0],
        reference.Interrupting(tmp_path / "saved"),
    )
    shard = reference.shard_of(rows, **{"n_clusters": 5} | options)
    expected, labels = fit(shard, shard.options, Monitor()), reference.labels_of(shard)
    for _ in range(100):
        shard = reference.shard_of(rows, **{"n_clusters": 5} | options)
        try:
            model = fit(shard, shard.options, Monitor(journal=journal))
            break
        except Stopped:
            continue
    assert journal.n_kept > 3 and np.array_equal(reference.labels_of(shard), labels)
    assert np.array_equal(model.centers, expected.centers)
    assert (model.n_iter, model.notes) == (expected.n_iter, expected.notes)
