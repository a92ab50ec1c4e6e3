"""Raw counts to k-means labels, beside scanpy with scikit-learn, on the same cores.

    python -m benchmarks.preparation.single_cell FOLDER [--cells 200000] [--genes 20000]

The counts are made once, into FOLDER. Both sides start a process, read the file, normalise each
cell to 10,000, take log1p and 50 principal components, and run k-means. scanpy's components come
from ARPACK, and so serve as the exact ones. `--peer-python` names a Python that has scanpy.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from scipy import sparse

from benchmarks.support import jobs

N_TYPES, N_COMPONENTS = 20, 50
BATCH = 10_000
PEER = """
import json, sys
from importlib.metadata import version
import scanpy as sc
from sklearn.cluster import KMeans
cells = sc.read_h5ad(sys.argv[1])
sc.pp.normalize_total(cells, target_sum=1e4)
sc.pp.log1p(cells)
sc.pp.pca(cells, n_comps=int(sys.argv[2]))
labels = KMeans(int(sys.argv[3]), random_state=0).fit_predict(cells.obsm["X_pca"])
variance = float(cells.uns["pca"]["variance"].sum()) * (1 - 1 / len(labels))
print(json.dumps({"variance": variance, "labels": labels.tolist(), "version": version("scanpy")}))
"""


def write_counts(path: Path, n_cells: int, n_genes: int, compression: str | None) -> None:
    """Cell types that raise a few genes each above log-normal rates; about 1,000 genes a cell."""
    import anndata

    rng = np.random.default_rng(0)
    raised = rng.random((N_TYPES, n_genes)) < 0.03
    rates = rng.lognormal(0, 1.6, n_genes) * np.exp(raised * rng.normal(1, 0.5, raised.shape))
    # Drawing a gene is looking up a random place in its type's table.
    tables = np.stack([rng.choice(n_genes, 1 << 20, p=own / own.sum()) for own in rates])
    types, parts = rng.integers(N_TYPES, size=n_cells), []
    for start in range(0, n_cells, BATCH):
        own = types[start : start + BATCH]
        cells = np.repeat(np.arange(len(own)), rng.lognormal(7.2, 0.35, len(own)).astype(int))
        genes = tables[own[cells], rng.integers(1 << 20, size=len(cells))]
        places = cells.astype(np.int32), genes.astype(np.int32)
        parts.append(sparse.csr_matrix((np.ones(len(cells), "f4"), places), (len(own), n_genes)))
    counts = anndata.AnnData(sparse.vstack(parts, "csr"))
    counts.obs_names, counts.var_names = (
        it.astype(object) for it in (counts.obs_names, counts.var_names)
    )
    counts.obs["type"] = types
    counts.write_h5ad(path, compression=compression, convert_strings_to_categoricals=False)


def held_variance(path: Path, axes: np.ndarray) -> float:
    """Along these axes, worked out with SciPy from the file."""
    assert np.allclose(axes.T @ axes, np.eye(axes.shape[1]))
    parts = []
    with h5py.File(path) as file:
        indptr = file["X/indptr"][()]
        for start in range(0, len(indptr) - 1, BATCH):
            ends = indptr[start : start + BATCH + 1]
            data, indices = (file[f"X/{name}"][ends[0] : ends[-1]] for name in ("data", "indices"))
            rows = sparse.csr_array((data, indices, ends - ends[0]), (len(ends) - 1, len(axes)))
            rows.data = np.log1p(rows.data * np.repeat(1e4 / rows.sum(axis=1), np.diff(ends)))
            parts.append(rows @ axes)
    return float(np.concatenate(parts).var(axis=0).sum())


def timed(words: list[str]) -> dict:
    began = time.perf_counter()
    return jobs.run(words) | {"wall": time.perf_counter() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, default=200_000)
    parser.add_argument("--genes", type=int, default=20_000)
    parser.add_argument("--compression", choices=["gzip"])
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--make-only", action="store_true", help="write the input, and stop")
    asked = parser.parse_args()
    path, warm = (
        asked.folder / f"counts-{cells}-{asked.genes}-{asked.compression or 'plain'}.h5ad"
        for cells in (asked.cells, 300)
    )
    for file, cells in (path, asked.cells), (warm, 300):
        if not file.exists():
            jobs.apart(write_counts, file, cells, asked.genes, asked.compression)
    if asked.make_only:
        return
    output, steps = asked.folder / "cells.h5", f"normalize:1e4,log1p,pca:{N_COMPONENTS}"
    options = "--prepare", steps, "-k", N_TYPES, "-o", output, "--overwrite", "--json", "--quiet"
    for file in warm, path:  # the first runs compile each side's kernels
        ours = timed(jobs.command("kmeans", file, *options))
        peer = timed([asked.peer_python, "-c", PEER, *map(str, (file, N_COMPONENTS, N_TYPES))])

    from sklearn.metrics import adjusted_rand_score

    with h5py.File(output) as result, h5py.File(path) as file:
        ours["labels"], axes = result["labels"][()], result["prepared/steps/2/axes"][()]
        types, n_entries = file["obs/type"][()], len(file["X/data"])
    cores = len(os.sched_getaffinity(0))
    print(f"{asked.cells:,} x {asked.genes:,}, {n_entries / asked.cells:,.0f} a row, {cores} cores")
    for name, side in ("hpcluster", ours), (f"scanpy {peer['version']}", peer):
        ari = adjusted_rand_score(types, side["labels"])
        print(f"{name:16}{side['wall']:8.1f} s{side['peak'] / 2**20:8,.0f} MiB  ARI {ari:.3f}")
    print(
        f"{peer['wall'] / ours['wall']:.1f} times as fast, in {ours['peak'] / peer['peak']:.0%} of "
        f"the memory, with {held_variance(path, axes) / peer['variance']:.2%} of the variance"
    )


if __name__ == "__main__":
    main()
