"""`KMeans.predict` on one thread, beside the same call in other checkouts.

    python -m benchmarks.kmeans.predict wordnet.npy:1000 uniform:1e3:8:8 --beside ../hpcluster-0.1.0

The centres come from a quick fit. Each time is the best of the calls that fill a second.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cli.cold_start import THIS_CHECKOUT
from benchmarks.support.inputs import Case
from hpcluster import KMeans

PROGRAM = """
import time, zlib, numpy as np, hpcluster
rows, centers = np.load("rows.npy"), np.load("centers.npy")
model = hpcluster.KMeans(len(centers), init=centers, max_iter=1, n_threads=1).fit(centers)
model.cluster_centers_ = centers
labels, times = model.predict(rows), []
while sum(times) < 1:
    began = time.perf_counter()
    model.predict(rows)
    times.append(time.perf_counter() - began)
print(min(times), zlib.crc32(labels))
"""


def seconds_and_checksum(checkout: Path, folder: str) -> tuple[float, int]:
    env = os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=folder, env=env)
    seconds, checksum = printed.split()
    return float(seconds), int(checksum)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--beside", type=Path, nargs="*", default=[], help="other checkouts")
    asked = parser.parse_args()
    for case in map(Case.parse, asked.cases):
        rows = case.rows()
        centers = KMeans(case.k, effort="quick", random_state=0).fit(rows).cluster_centers_
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "rows.npy"), rows)
            np.save(Path(folder, "centers.npy"), centers)
            ours, checksum = seconds_and_checksum(THIS_CHECKOUT, folder)
            cells = [f"{case}: {ours:.3g} s"]
            for checkout in asked.beside:
                theirs, their_checksum = seconds_and_checksum(checkout, folder)
                labels = "the same" if their_checksum == checksum else "OTHER"
                cells.append(f"{checkout}: {theirs:.3g} s ({theirs / ours:.2f}x, {labels} labels)")
        print("; ".join(cells), flush=True)


if __name__ == "__main__":
    main()
