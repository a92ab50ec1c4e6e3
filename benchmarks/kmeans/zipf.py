"""Twenty Lloyd iterations on sparse rows, beside scikit-learn's from the same centres.

python -m benchmarks.kmeans.zipf                            # 500,000 × 100,000; k = 20 and 200
python -m benchmarks.kmeans.zipf -k 200 --peer-iterations 2   # a short run of the peer
"""

from __future__ import annotations

import argparse
import time

import numpy as np
from scipy import sparse

import hpcluster

N_ITER = 20


def zipf_rows(n: int, d: int, per_row: int, dtype: str) -> sparse.csr_matrix:
    """Rows of `per_row` distinct columns, drawn with chance 1 / rank, and of length 1."""
    rng, parts = np.random.default_rng(0), []
    names = rng.permutation(d).astype(np.int32)  # common terms are scattered, as in an alphabet
    for start in range(0, n, 50_000):
        ranks = np.sort((d ** rng.random((min(50_000, n - start), 2 * per_row))).astype(np.int32))
        turns = rng.random(ranks.shape) + (np.diff(ranks, prepend=-1) == 0)  # repeats come last
        chosen = np.take_along_axis(ranks, np.argsort(turns)[:, :per_row], 1)
        values = (0.5 + rng.random(chosen.shape)) * np.log1p(chosen)  # rare terms weigh more
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        indptr = np.arange(0, chosen.size + 1, per_row)
        parts.append(
            sparse.csr_matrix(
                (values.ravel(), names[chosen].ravel(), indptr), (len(chosen), d), dtype
            )
        )
    rows = sparse.vstack(parts, "csr")
    rows.sum_duplicates()
    return rows


def ours(rows: sparse.csr_matrix, start: np.ndarray, n_iter: int, cores: int) -> tuple[int, float]:
    model = hpcluster.KMeans(len(start), init=start, max_iter=n_iter, tol=0, n_threads=cores)
    return model.fit(rows).n_iter_, model.inertia_


def peer(rows: sparse.csr_matrix, start: np.ndarray, n_iter: int, cores: int) -> tuple[int, float]:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(cores):
        model = KMeans(len(start), init=start, n_init=1, max_iter=n_iter, tol=0).fit(rows)
    return model.n_iter_, model.inertia_


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--columns", type=int, default=100_000)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--peer-iterations", type=int, default=N_ITER)
    given = parser.parse_args()
    rows = zipf_rows(given.rows, given.columns, 50, given.dtype)
    print(f"{rows.shape[0]:,} × {rows.shape[1]:,} {rows.dtype}, {rows.nnz:,} non-zeros")
    for k in given.k:
        start = rows[np.random.default_rng(k).choice(given.rows, k, replace=False)].toarray()
        per_pass = []
        for fit, n_iter in (ours, N_ITER), (peer, given.peer_iterations):
            fit(rows[:1000], start[:2], 2, given.cores)
            began = time.perf_counter()
            done, inertia = fit(rows, start, n_iter, given.cores)
            spent = time.perf_counter() - began
            print(
                f"k = {k}, {fit.__name__}: {spent:.2f} s, {done} iterations, inertia {inertia:.7g}"
            )
            per_pass.append(spent / (done + (done == n_iter)))  # a last pass labels the rows
        print(f"k = {k}: {per_pass[1] / per_pass[0]:.1f}x scikit-learn, pass for pass", flush=True)


if __name__ == "__main__":
    main()
