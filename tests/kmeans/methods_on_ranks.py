"""Run under mpirun: every method and layout must give the bits of a fit on one rank."""

import contextlib
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
import reference
from mpi4py import MPI
from samples import communities, topics
from scipy import sparse
from sklearn.base import clone

from hpcluster import KMeans, PowerIterationClustering
from hpcluster.core import parallel
from hpcluster.core.errors import InputError, Stopped
from hpcluster.core.monitor import Journal, Listener, Monitor
from hpcluster.core.parallel import MpiGroup
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.kmeans.split import centers
from hpcluster.kmeans.split.columns import search, slices
from hpcluster.kmeans.update import divided
from hpcluster.source import ArraySource

WORLD = MPI.COMM_WORLD


def own_part(n):
    """Unequal parts, of which rank 1's is empty."""
    ends = (np.cumsum([0, 3, 0, 1, 2][: WORLD.size + 1]) * n) // sum([3, 0, 1, 2][: WORLD.size])
    return slice(ends[WORLD.rank], ends[WORLD.rank + 1])


def check(model, rows, weights=None, splits=(None,)):
    model.set_params(random_state=0)
    alone = WORLD.bcast(None if WORLD.rank else clone(model).fit(rows, sample_weight=weights))
    mine = own_part(rows.shape[0])
    for split in splits:
        shared = clone(model).set_params(comm=WORLD, n_threads=1 + WORLD.rank % 2)
        shared.set_params(**{"split": split} if split else {})
        shared.fit(rows[mine], sample_weight=None if weights is None else weights[mine])
        what = model, split
        assert np.array_equal(shared.labels_, alone.labels_[mine]), what
        assert shared.cluster_centers_.tobytes() == alone.cluster_centers_.tobytes(), what
        assert (shared.inertia_, shared.n_iter_) == (alone.inertia_, alone.n_iter_), what
        assert np.array_equal(shared.cluster_sizes_, alone.cluster_sizes_), what
        for name, values in getattr(alone, "selection_", {}).items():
            assert np.array_equal(shared.selection_[name], values), (what, name)


def peak_bytes(split):
    rows, _ = topics(400, 100_000, 4)
    model = KMeans(40, init="random", n_init=1, max_iter=3, split=split, comm=WORLD, n_threads=1)
    tracemalloc.start()
    model.fit(rows[own_part(400)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


class Signalled(Journal, Listener):
    """Rank 0 gets a signal amid each run's second iteration. No checkpoint is ever due."""

    def __init__(self):
        self.states, self.notes, self.numbers, self.signal = {}, [], [], False
        self.recall, self.note = self.states.get, self.notes.append

    def keep(self, key, state):
        self.states[key] = state

    def iteration(self, number, *rest):
        self.numbers.append(number)
        self.signal = WORLD.rank == 0

    def check(self):
        if self.signal:
            raise Stopped("stopped")


def shard_on_ranks(rows, monitor=None, **options):
    mine = own_part(len(rows))
    source = ArraySource(rows[mine], None, int(mine.start), len(rows))
    shard = reference.open_shard(source, MpiGroup(WORLD), n_threads=1, **options)
    shard.monitor = monitor
    return shard


def check_resuming(rows, **options):
    """Each run has another split, and none repeats an iteration."""
    expected, labels = reference.fit(rows, **options)
    signalled = Signalled()
    monitor = Monitor(signalled, signalled)
    for split in ("columns", "rows", "centers") * 20:
        signalled.signal = False
        shard = shard_on_ranks(rows, monitor, split=split, **options)
        with contextlib.suppress(Stopped):
            model = fit_kmeans(shard, shard.options, monitor)
            break
    assert signalled.numbers == list(range(1, expected.n_iter + 1)) and expected.n_iter > 3
    assert (model.centers.tobytes(), model.inertia) == (
        expected.centers.tobytes(),
        expected.inertia,
    )
    assert all(np.array_equal(model.arrays[name], it) for name, it in expected.arrays.items())
    found = np.concatenate([labels[:0], *shard.map(lambda block: block.labels)])
    assert np.array_equal(found, labels[own_part(len(rows))])


def takes_columns(rows, **options):
    listener = Signalled()
    shard = shard_on_ranks(rows, n_clusters=24, init="random", max_iter=3, **options)
    fit_kmeans(shard, shard.options, Monitor(listener))
    return any("split columns" in note for note in listener.notes)


def check_refusal():
    rows = np.zeros((600, 50_000), np.float32)
    with pytest.raises(InputError, match="split='columns' keeps a slice"):
        shard_on_ranks(rows, n_clusters=2, split="columns", memory=1 << 20)


def check_columns():
    rng, splits, few = np.random.default_rng(1), ["columns"], {"init": "random", "n_init": 1}
    noise = rng.random((60, 50_000), np.float32)
    assert takes_columns(noise) and not takes_columns(noise, memory=20 << 20)
    assert not takes_columns(noise, metric="cosine") and not takes_columns(noise.reshape(-1, 500))
    search._BATCH_PAIRS, slices._PIECE_VALUES, slices._BATCHES_BETWEEN_SIGNALS = 100, 5000, 1
    slices._LEAST_BATCH_VALUES = slices._MOST_BATCH_VALUES = 500
    rows = rng.normal(size=(150, 3)) @ rng.normal(size=(3, 333)) + rng.normal(size=(150, 333))
    weights = rng.random(150) * (rng.random(150) < 0.8)
    rows[:, 200] = 1e18
    check(KMeans(7, **few), rows, weights, splits)
    check(KMeans("3:4", **few), rows.astype(np.float32), None, splits)
    check(KMeans(7, tol=0.05, **few), rows, weights, splits)
    check(KMeans(6, init=np.repeat(rows[:2], 3, axis=0)), rows, weights, splits)
    check(KMeans(5, **few), rows[:3].repeat(4, axis=0), None, splits)
    check(
        KMeans(9, **few), rng.integers(2, size=(150, 13)) * 0.1, None, splits
    )  # ties; empty slices
    check_resuming(rows, n_clusters=7, init="random")


def check_divided_sums(rows, weights):
    """In several messages each way, with empty clusters, and for every use of the means."""
    divided._LEAST_VALUES = divided._LEAST_OWN_VALUES = 0
    divided._MESSAGE_BYTES, parallel._SHARED_BYTES = 1, 500
    few, splits = {"init": "random", "n_init": 1, "max_iter": 6}, ("rows", "2x2")
    check(KMeans(23, tol=0.01, **few), rows, weights, splits)
    check(KMeans(9, metric="cosine", **few), rows, None, splits)
    check(KMeans(10, init=np.repeat(rows[:2], 5, axis=0), max_iter=4), rows, None, splits)
    check(KMeans("5:6", max_iter=3), rows, weights)


def main():
    warnings.simplefilter("ignore")
    centers._BATCH_ROWS = 1000
    splits = "rows", "centers", "2x2"
    dense, _ = reference.blobs(9000, 8, 7, spread=0.1)
    weights = np.random.default_rng(0).random(9000)
    few = {"max_iter": 5, "n_init": 1}
    check(KMeans(7, init="random", **few), dense, weights, splits)
    check(KMeans(3, init="maxmin", metric="msd", theta=0.9, **few), dense, None, splits)
    check(
        KMeans(5, init="random", metric="manhattan", max_iter=3, n_init=2), dense, weights, splits
    )
    check(KMeans(6, init=np.repeat(dense[:2], 3, axis=0), max_iter=4), dense, None, splits)
    check(KMeans(5, init="random", **few), dense[:3].repeat(4, axis=0), None, splits)
    check(KMeans("6:8", **few), dense, weights)
    wide, _ = topics(2000, 5000, 5)
    check(KMeans(9, metric="cosine"), wide, weights[:2000], splits)
    check(KMeans(9, init="k-means++", **few), wide, None, splits)
    check(PowerIterationClustering(7, n_landmarks=50), dense, weights)
    edges, _ = communities(600, 3)
    graph = sparse.csr_array((np.ones(len(edges)), edges.T), (600, 600))
    check(PowerIterationClustering(3, affinity="precomputed"), graph)
    by_rows, by_centers = peak_bytes("rows"), peak_bytes("centers")
    assert by_centers < 0.4 * by_rows, (by_rows, by_centers)
    check_refusal()
    check_columns()
    check_divided_sums(dense[:2000], weights[:2000])
    sys.stdout.write("same\n")


if __name__ == "__main__":
    main()
