"""The default fit for many clusters: its answers first, and then its equivalences."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import reference
import simulated
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from hpcluster import KMeans
from hpcluster.core import spool
from hpcluster.core.errors import Stopped
from hpcluster.core.monitor import Journal, Monitor
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.kmeans.levels import coding, sizes
from hpcluster.shard import spooling
from hpcluster.source import ArraySource
from hpcluster.store.checkpoint import Checkpoint, read_checkpoint, write_checkpoint


@pytest.fixture(autouse=True)
def levels_for_any_k(monkeypatch):
    monkeypatch.setattr(sizes, "_LEAST_SUMMARY_WORK", 0)
    monkeypatch.setattr(sizes, "_LEAST_CLUSTERS", 2)


def smooth_rows(n, d=72, seed=0):
    """No clusters, and a falling spectrum, as embeddings have."""
    rng = np.random.default_rng(seed)
    return (rng.standard_normal((n, d)) / np.arange(2, d + 2) ** 0.7).astype(np.float32)


def bits(model):
    return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_, model.n_iter_


@pytest.mark.parametrize("effort", ["quick", "normal"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_are_exact_and_the_inertia_is_below_plain_lloyds(effort, metric):
    rows, weights = smooth_rows(5000), np.random.default_rng(1).integers(0, 4, 5000)
    model = KMeans(500, effort=effort, metric=metric, random_state=0).fit(rows, None, weights)
    seen = (
        rows / np.linalg.norm(rows.astype(float), axis=1)[:, None] if metric == "cosine" else rows
    )
    table = np.concatenate(
        [reference.costs(it, model.cluster_centers_) for it in np.split(seen, 10)]
    )
    assert np.array_equal(model.labels_, table.argmin(axis=1))
    assert np.isclose(model.inertia_, table.min(axis=1) @ weights / (1 + (metric == "cosine")))
    assert np.array_equal(model.cluster_sizes_, np.bincount(model.labels_)) and model.n_iter_ > 0
    plain = KMeans(500, init="k-means++", metric=metric, random_state=0).fit(rows, None, weights)
    assert model.inertia_ < plain.inertia_ * (1.02 if effort == "quick" else 1)


@pytest.mark.parametrize("d", [3, 20, 100])
def test_every_one_of_many_unequal_clusters_is_found(d):
    rng = np.random.default_rng(d)
    truth = rng.permutation(np.repeat(np.arange(400), rng.integers(3, 60, 400)))
    rows = rng.uniform(0, 1000 if d < 10 else 100, (400, d))[truth] + rng.normal(
        size=(len(truth), d)
    )
    assert adjusted_rand_score(truth, KMeans(400, random_state=0).fit_predict(rows)) > 0.998


def test_quick_effort_parts_clusters_whose_costs_look_ordinary():
    """In wide and noisy rows, two clusters under one centre cost little more than a large one."""
    rng = np.random.default_rng(0)
    truth = rng.choice(400, 24_000, p=rng.dirichlet(np.full(400, 4.0)))
    noise = rng.normal(0, 0.26, (len(truth), 64))
    rows = rng.random((400, 64))[truth] + noise
    assert KMeans(400, effort="quick", random_state=0).fit(rows).inertia_ < 1.03 * np.sum(noise**2)


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_weights_of_many_magnitudes_do_no_worse_than_in_plain_lloyd(effort):
    rows, weights = smooth_rows(6000), np.random.default_rng(0).lognormal(0, 3, 6000)
    plain = KMeans(400, init="k-means++", n_init=1, random_state=0).fit(rows, None, weights)
    for seed in range(3):
        model = KMeans(400, effort=effort, random_state=seed).fit(rows, None, weights)
        assert model.inertia_ < plain.inertia_


def test_a_far_handful_gets_its_centre_when_the_rows_are_thinned():
    rows = smooth_rows(30_000, 8)
    rows[:4] += 500
    labels = KMeans(20, random_state=0).fit_predict(rows)
    assert np.array_equal(np.flatnonzero(labels == labels[0]), range(4))


def test_strays_and_offsets_cost_the_other_rows_nothing():
    rows = smooth_rows(4000).astype(float)
    plain = KMeans(200, random_state=0).fit(rows)
    constant = np.column_stack((rows, np.full(len(rows), 1.7e18)))
    assert np.array_equal(KMeans(200, random_state=0).fit_predict(constant), plain.labels_)
    rows[7, 3] = 1e12
    assert KMeans(201, random_state=0).fit(rows).inertia_ < 1.01 * plain.inertia_


def test_a_given_tol_ends_in_plain_lloyd():
    rows = smooth_rows(3000)
    model = KMeans(150, tol=0, random_state=0).fit(rows)
    labels, centers, _ = reference.lloyd(rows, model.cluster_centers_, 1)
    assert np.array_equal(labels, model.labels_)
    np.testing.assert_allclose(centers, model.cluster_centers_, rtol=0, atol=1e-12)


@settings(max_examples=12)
@given(st.integers(1, 40), st.integers(1, 4), st.integers(2, 40), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_repeated_rows_fill_as_many_clusters_as_they_can(n_distinct, n_copies, k, seed):
    rows = np.tile(smooth_rows(n_distinct, 5, seed), (n_copies, 1))
    k = min(k, len(rows))
    model = KMeans(k, random_state=seed).fit(rows)
    assert len(set(model.labels_)) == min(k, n_distinct)
    assert k < n_distinct or model.inertia_ == 0


def test_threads_and_the_processors_bytes_change_no_bit(monkeypatch):
    rows = smooth_rows(6000)
    expected = bits(KMeans(600, random_state=0, n_threads=1).fit(rows))
    assert bits(KMeans(600, random_state=0, n_threads=3).fit(rows)) == expected
    monkeypatch.setattr(coding, "BYTES_ARE_FAST", False)
    assert bits(KMeans(600, random_state=0).fit(rows)) == expected


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_resumed_run_ends_the_same(metric, tmp_path):
    given = fit_kmeans, smooth_rows(3000), tmp_path / "saved"
    assert reference.check_resuming(*given, n_clusters=450, metric=metric) > 6


def test_labels_go_to_a_checkpoint_in_pieces_and_resume_on_other_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "PIECE_VALUES", 700)
    rows, path = smooth_rows(3000), tmp_path / "saved"
    expected = reference.fit(rows, n_clusters=450)[0].centers
    appended = []

    class Noting(spool.Spool):
        def append(self, values):
            appended.append(len(values))
            super().append(values)

    monkeypatch.setattr(spooling, "Spool", Noting)

    class Once(Journal):
        def __init__(self, group):
            self.group = group
            self.recall = (read_checkpoint(path).states if path.exists() else {}).get

        def keep(self, key, state):
            if key.endswith("levels"):
                self.group.on_root(lambda: write_checkpoint(path, Checkpoint({}, {key: state})))
                raise Stopped("stopped")

    def run(group):
        start, stop = (3000 * (group.rank + side) // group.size for side in (0, 1))
        source = ArraySource(rows[start:stop], None, start, 3000)
        shard = reference.open_shard(source, group, n_clusters=450, n_threads=1)
        with contextlib.suppress(Stopped):
            return fit_kmeans(shard, shard.options, Monitor(journal=Once(group))).centers

    for n_ranks in (6, 1, 5, 2) * 5:
        appended.clear()
        found, _ = simulated.on_ranks(n_ranks, run)
        if found[0] is not None:
            break
        assert n_ranks < 5 or 0 < max(appended) <= 1200  # of one or two ranks
        assert [np.shape(it) for it in np.load(path).values()].count((3000,)) == 1
    assert np.array_equal(found[0], expected)


def test_a_disk_that_cannot_take_the_labels_does_not_end_the_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "PIECE_VALUES", 100)
    rows, journal = smooth_rows(1500), reference.Interrupting(tmp_path / "saved")
    journal.folder, shard = tmp_path / "missing", reference.shard_of(rows, n_clusters=100)
    journal.keep = journal.states.__setitem__
    model = fit_kmeans(shard, shard.options, Monitor(journal=journal))
    assert np.array_equal(model.centers, reference.fit(rows, n_clusters=100)[0].centers)
    assert not any(key.endswith("levels") for key in journal.states)


def test_ranks_splits_and_budgets_change_no_bit(cli, mpirun, tmp_path):
    np.save("in.npy", smooth_rows(12_000))
    np.save("w.npy", np.random.default_rng(0).lognormal(0, 2, 12_000))
    words = "kmeans", "in.npy", "-k", 700, "--weights", "w.npy", "--overwrite", "-o"
    assert cli(*words, "one.h5").returncode == 0
    expected = bits(KMeans.load("one.h5"))
    assert "streamed" in cli(*words, "other.h5", "--memory", "1M").stderr
    assert bits(KMeans.load("other.h5")) == expected
    for n_ranks, more in (3, ["--memory", "1M"]), (2, ["--split", "centers"]):
        done = mpirun(n_ranks, "-m", "hpcluster", *words, "other.h5", *more, cwd=Path.cwd())
        assert done.returncode == 0 and bits(KMeans.load("other.h5")) == expected, done.stderr
