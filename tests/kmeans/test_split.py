"""Layouts of ranks, and the other methods on several ranks and across a restart."""

import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import reference
from scipy import sparse

from hpcluster import KMeans
from hpcluster.core.errors import InputError
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.split.columns.split import ColumnSplit
from hpcluster.pic.fit import fit_pic
from hpcluster.selection.fit import fit_chosen


def test_every_method_and_layout_gives_the_same_bits(mpirun):
    done = mpirun(4, "-m", "mpi4py", Path(__file__).with_name("methods_on_ranks.py"), timeout=400)
    assert done.stdout.count("same") == 4, done.stderr


def check_streamed_split(cli, mpirun, rows, options, split, description):
    np.save("in.npy", rows)
    words = shlex.split(f"in.npy {options} --init random --missing skip --scale standard")
    assert cli("kmeans", *words, "-o", "one.h5").returncode == 0
    more = shlex.split(f"--split {split} --memory 4M --checkpoint-every 0 -o two.h5")
    done = mpirun(2, "-m", "hpcluster.kmeans", *words, *more, cwd=Path.cwd())
    assert "streamed" in done.stderr and description in done.stderr, done.stderr
    with h5py.File("one.h5") as one, h5py.File("two.h5") as two:
        names = "labels", "centers", "sizes", "history/shift", "history/changed"
        assert all(np.array_equal(one[name], two[name]) for name in names)


def test_divided_centres_on_streamed_rows_with_gaps(cli, mpirun):
    rows, _ = reference.blobs(300_000, 8, 6, dtype=float)
    rows[::1000, 3] = np.nan
    check_streamed_split(cli, mpirun, rows, "-k 6 --max-iter 4", "centers", "split 1x2")


def test_divided_columns_on_streamed_rows_with_gaps(cli, mpirun):
    rows, _ = reference.blobs(400, 4003, 6, spread=1, dtype=float)
    rows[::50, 3], rows[:, 4002] = np.nan, 7
    check_streamed_split(cli, mpirun, rows, "-k 9", "columns", "split columns")


@pytest.mark.parametrize("seed", range(40))
def test_estimates_over_columns_never_lose_the_nearest_centre(seed):
    """Rows lie almost midway between two centres, at any scale and offset, beside strays."""
    rng = np.random.default_rng(seed)
    k, d = rng.choice([2, 7, 100]), rng.choice([1, 7, 40, 1100, 2500])
    centers = rng.normal(size=(k, d)) + rng.choice([0, 1e5]) * rng.integers(2, size=(k, 1))
    rows = (centers[rng.integers(k, size=41)] + centers[rng.integers(k, size=41)]) / 2
    rows += rng.normal(size=rows.shape) * 10.0 ** rng.integers(-14, -3, (41, 1))
    centers[:, 2::3] = rows[:20, 2::3] = 0
    rows[20:, 2::3] = rng.normal(size=(21, d // 3)) * 1e3  # far from all, and as near a tie
    rows[0] *= rng.choice([1, 1e20, 1e36])
    centers[-1] *= rng.choice([1, 1, 1e45])
    scale, offset = 10.0 ** rng.integers(-60, 60), rng.choice([0, 1e6])
    rows, centers = (rows + offset) * scale, (centers + offset) * scale
    shard = reference.shard_of(rows, n_clusters=2, n_threads=1)
    with ColumnSplit(shard, shard.options, centers) as split:
        for _ in range(2):
            split.assign(centers)
            costs = Costs(centers).all(rows)
            assert np.array_equal(reference.labels_of(shard), costs.argmin(axis=1))
            assert split.finish(centers) == Costs(centers).total(shard)
            centers = np.concatenate((centers[1:2], centers[1:]))  # one moves, onto another


@pytest.mark.parametrize(
    "rows, metric, message",
    [
        (np.eye(4), "cosine", "metric is 'cosine'"),
        (np.eye(4), "manhattan", "metric is 'manhattan'"),
        (sparse.eye_array(4, format="csr"), "euclidean", "rows are sparse"),
    ],
)
def test_columns_are_refused_by_name(rows, metric, message):
    with pytest.raises(InputError, match=f"split='columns' .*{message}"):
        KMeans(2, split="columns", metric=metric).fit(rows)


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
    given = fit, reference.blobs(3000, 3, 4, spread=0.08)[0], tmp_path / "saved"
    assert reference.check_resuming(*given, **{"n_clusters": 5} | options) > 3
