"""`hpcluster convert` beside PyArrow's own read of the same file: seconds and peak memory.

    python -m benchmarks.store.convert                          # every case, 2 GB each
    python -m benchmarks.store.convert csv parquet --gigabytes 0.5

Both are whole processes on all usable cores, with the input in the page cache. PyArrow only
reads the file into memory; convert also writes HDF5 and waits until it is on the disk.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = {
    "csv": "csv",  # an identifier, a text column and 16 numbers
    "parquet": "parquet",  # the same table
    "embeddings": "parquet",  # an identifier and a list of 384 float32
    "wide": "parquet",  # an identifier and 768 columns of float32
}
READERS = {
    "csv": "import sys, pyarrow.csv as csv; csv.read_csv(sys.argv[1])",
    "parquet": "import sys, pyarrow.parquet as pq; pq.read_table(sys.argv[1])",
}


def make(case: str, path: Path, n_bytes: float) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    if case == "embeddings":
        n = 50_000
        values = rng.standard_normal(n * 384, np.float32)
        columns = {"embedding": pa.ListArray.from_arrays(np.arange(n + 1) * 384, values)}
    elif case == "wide":
        n = 100_000
        columns = {f"x{j}": rng.standard_normal(n, np.float32) for j in range(768)}
    else:
        n = 500_000
        columns = {"kind": rng.choice(["north", "south", "east"], n)}
        columns |= {f"x{j}": rng.normal(1000, 300, n).round(5) for j in range(16)}
    table = pa.table({"id": np.arange(n), **columns})
    open_writer = pyarrow.csv.CSVWriter if case == "csv" else pq.ParquetWriter
    with open_writer(str(path), table.schema) as writer:
        first = 0
        while path.stat().st_size < n_bytes:
            writer.write_table(table.set_column(0, "id", pa.array(first + np.arange(n))))
            first += n


def measure(*words: object) -> tuple[float, float]:
    """A process's seconds, and its peak resident megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="the best is reported")
    parser.add_argument("--folder", type=Path, help="where inputs are kept between runs")
    parser.add_argument("--make", type=Path, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.make:  # in a process of its own, as children inherit their parent's peak memory
        return make(asked.cases[0], asked.make, asked.gigabytes * 1e9)
    print(
        "| Input | PyArrow | convert | Ratio | PyArrow's memory | convert's |\n" + "|---" * 6 + "|"
    )
    for case in asked.cases:
        with tempfile.TemporaryDirectory(dir=asked.folder) as folder:
            path = Path(asked.folder or folder, f"{case}-{asked.gigabytes:g}.{CASES[case]}")
            if not path.exists():
                measure("-m", __spec__.name, case, "--gigabytes", asked.gigabytes, "--make", path)
                os.sync()
            theirs, ours, output = [], [], Path(folder, "out.h5")
            for _ in range(asked.repeats):
                theirs.append(measure("-c", READERS[CASES[case]], path))
                ours.append(measure("-m", "hpcluster.convert", path, "-o", output, "--quiet"))
                output.unlink()
            if asked.repeats:
                (read, read_mb), (converted, converted_mb) = min(theirs), min(ours)
                print(
                    f"| {case}, {path.stat().st_size / 1e9:.1f} GB | {read:.2f} s "
                    f"| {converted:.2f} s | {converted / read:.2f} "
                    f"| {read_mb:,.0f} MB | {converted_mb:,.0f} MB |",
                    flush=True,
                )
    return None


if __name__ == "__main__":
    main()
