"""The default fit from an HDF5 file to saved labels, as whole processes, beside scikit-learn's.

    python -m benchmarks.kmeans.default_fit                    # the cases of the manual
    python -m benchmarks.kmeans.default_fit blobs:5e3:2:15     # any other case

Both use every core that this process may. Our kernels are compiled beforehand.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from benchmarks.support.inputs import Case

CASES = (
    "blobs:2e7:16:32",
    "blobs:2e6:32:256",
    "blobs:3e5:128:1024",
    "fashion:7e4:784:400",
    "photo:4e5:192:256",
    "uniform:3e6:8:100",
    "blobs:1e7:3:200:float64",
)
PEER = """
import sys, h5py, sklearn.cluster
rows = h5py.File(sys.argv[1])["data"][()]
fitted = sklearn.cluster.KMeans(int(sys.argv[2]), random_state=int(sys.argv[3])).fit(rows)
with h5py.File(sys.argv[4], "w") as file:
    file["labels"], file["centers"] = fitted.labels_, fitted.cluster_centers_
"""


def timed(command: list[str], rows: np.ndarray, result: Path) -> tuple[float, float]:
    """The best of the runs that fit in three seconds, and the inertia in float64."""
    times: list[float] = []
    while sum(times) < 3:
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=3600)
        times.append(time.perf_counter() - began)
    with h5py.File(result) as file:
        labels, centers = file["labels"][()], file["centers"][()].astype(np.float64)
    parts = (slice(start, start + 10_000) for start in range(0, len(rows), 10_000))
    return min(times), sum(np.square(rows[at] - centers[labels[at]]).sum() for at in parts)


def compare(case: Case, seed: int, n_ranks: int) -> tuple[float, float, float]:
    """scikit-learn's seconds, ours, and our inertia over its."""
    rows = case.rows(seed)
    with tempfile.TemporaryDirectory() as folder:
        data, result = Path(folder, "rows.h5"), Path(folder, "result.h5")
        with h5py.File(data, "w") as file:
            file["data"] = rows
        ours = [sys.executable, "-m", "hpcluster.kmeans", str(data), "-k", str(case.k)]
        ours += ["--seed", str(seed), "-o", str(result), "--overwrite", "--quiet"]
        if n_ranks > 1:
            ours = [str(Path(sys.executable).with_name("mpirun")), "-n", str(n_ranks), *ours]
        subprocess.run(ours, check=True, stdout=subprocess.DEVNULL, timeout=3600)
        seconds, inertia = timed(ours, rows, result)
        peer = [sys.executable, "-c", PEER, str(data), str(case.k), str(seed), str(result)]
        peer_seconds, peer_inertia = timed(peer, rows, result)
    return peer_seconds, seconds, inertia / peer_inertia


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1, help="of ours; one uses threads")
    parser.add_argument("--json", type=Path, help="also save the times here")
    args = parser.parse_args()
    print("| Case | scikit-learn | hpcluster | Ratio | Our inertia |\n" + "|---" * 5 + "|")
    table, ratios = {}, []
    for case in map(Case.parse, args.cases):
        theirs, ours, inertia = compare(case, args.seed, args.ranks)
        table[str(case)] = {"scikit-learn": theirs, "hpcluster": ours}
        ratios.append(theirs / ours)
        cells = f"{theirs:.3g} | {ours:.3g} | {ratios[-1]:.1f} | {100 * (inertia - 1):+.2f}%"
        print(f"| {case} | {cells} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}")
    if args.json:
        args.json.write_text(json.dumps(table, indent=1))


if __name__ == "__main__":
    main()
