"""Run under mpirun: every method and layout must give the bits of a fit on one rank."""

import sys
import tracemalloc
import warnings

import numpy as np
import reference
from mpi4py import MPI
from samples import communities, topics
from scipy import sparse
from sklearn.base import clone

from hpcluster import KMeans, PowerIterationClustering
from hpcluster.kmeans.split import centers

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
    sys.stdout.write("same\n")


if __name__ == "__main__":
    main()
