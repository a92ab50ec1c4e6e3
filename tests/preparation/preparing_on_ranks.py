"""Prints a digest of fits with every step, which must not depend on the ranks or the processor."""

import hashlib

import numpy as np
from scipy import sparse

import hpcluster

N_ROWS = 333


def digest(comm=None, n_threads=1):
    rng, found = np.random.default_rng(0), hashlib.sha256()
    kinds = rng.integers(3, size=N_ROWS)
    wide = (rng.integers(40, size=(3, 1100))[kinds] * rng.random((N_ROWS, 1100)) ** 30).round()
    narrow = (rng.integers(-300, 300, (3, 5))[kinds] + 90 * rng.random((N_ROWS, 5))).astype("f4")
    weights, shares = rng.random(N_ROWS) * (rng.random(N_ROWS) < 0.9), np.arange(5.0)
    spoilt = wide.copy()
    spoilt[[3, 200], 5:9] = [[1e30], [1e12]]
    cases = [
        (sparse.csr_array(spoilt), weights, {"prepare": "pca:3"}),
        (sparse.csr_array(wide.astype("f4")), None, {"prepare": "normalize:1e4,log1p,pca:4"}),
        (wide.astype("f4"), weights, {"prepare": "pca:3", "scale": "standard"}),
        (sparse.csr_array(narrow.clip(0)), weights, {"scale": "robust"}),
        (
            np.where(np.arange(N_ROWS)[:, None] == 7, np.float32(1e9), narrow),
            None,
            {"prepare": "pca:3"},
        ),
        (narrow, weights, {"prepare": "angle:360@1,arcsinh:5@0+2,pca:3", "column_weights": shares}),
    ]
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    ends = (
        [0, *(N_ROWS * (at / (size - 1)) ** 2 for at in range(size))] if size > 1 else [0, N_ROWS]
    )
    own = slice(int(ends[rank]), int(ends[rank + 1]))  # of several ranks, the first has no row
    for rows, given, options in cases:
        model = hpcluster.KMeans(3, random_state=0, n_threads=n_threads, comm=comm, **options)
        model.fit(rows[own], sample_weight=None if given is None else given[own])
        labels = np.concatenate(comm.allgather(model.labels_)) if comm else model.labels_
        assert np.array_equal(model.predict(rows), labels)
        for array in labels, model.cluster_centers_, model.prepared_centers_:
            found.update(array.tobytes())
    return found.hexdigest()


if __name__ == "__main__":
    from mpi4py import MPI

    text = digest(MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(text)
