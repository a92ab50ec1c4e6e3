"""Where dividing the rows wins, and where the centres or the columns: time and memory by layout.

    python -m benchmarks.kmeans.split [--ranks 2] [--splits rows,columns] [CASE ...]

A case is ROWS:COLUMNS:K, with :sparse for Zipf rows. The columns are divided too where dense rows
are fewer than they.

Time is that of up to ten iterations from random rows; memory is the peak of the largest process.
The bits are a digest of the result: there must be one, the same for any --ranks.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import h5py

from benchmarks.kmeans.zipf import zipf_rows
from benchmarks.support import jobs
from benchmarks.support.inputs import Case

CASES = (
    "2e6:16:32 1e5:128:1024 2e4:1024:4096 8192:2048:4096 2e5:1e5:50:sparse 2e4:1e5:200:sparse "
    "2000:2e4:50 2000:2e5:50"
)


def write(path: Path, n: int, d: int, k: int, is_sparse: bool) -> None:
    with h5py.File(path, "w") as file:
        if not is_sparse:
            file["data"] = Case("blobs", n, d, min(k, 256)).rows()
            return
        rows, group = zipf_rows(n, d, 50, "float32"), file.create_group("data")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": rows.shape})
        group["data"], group["indices"], group["indptr"] = rows.data, rows.indices, rows.indptr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES.split())
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--splits", help="such as rows,columns (default: all that apply)")
    given = parser.parse_args()
    ranks = given.ranks
    layouts = [f"{ranks // parts}x{parts}" for parts in range(1, ranks + 1) if ranks % parts == 0]
    with tempfile.TemporaryDirectory() as folder:
        path, result = Path(folder, "in.h5"), Path(folder, "out.h5")
        for case in given.cases:
            n, d, k = (int(float(word)) for word in case.split(":")[:3])
            jobs.apart(write, path, n, d, k, case.endswith("sparse"))
            words = "kmeans", path, "-k", k, "--init", "random", "--max-iter", 10, "--tol", 0
            words += "-o", result, "--overwrite", "--no-sample", "--json", "--quiet", "--split"
            cells, digests = [], set()
            columns = ["columns"] if n < d and not case.endswith("sparse") else []
            for layout in given.splits.split(",") if given.splits else (*layouts, *columns, "auto"):
                command = jobs.command(*words, layout, ranks=ranks)
                runs = [jobs.run(command, 600) for _ in range(given.repeats)]
                seconds = min(facts["seconds"]["iterating"] for facts in runs)
                cells.append(f"{layout}: {seconds:.2f} s, {runs[-1]['peak'] >> 20} MB")
                digests.add(jobs.bits(result))
            print(f"{case:20}", *cells, f"bits: {' '.join(digests)}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
