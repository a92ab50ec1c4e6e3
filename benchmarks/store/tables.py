"""From tables to labels, on one rank and on several: seconds, memory and bytes written.

    python -m benchmarks.store.tables --folder DIR --repeats 0    # make the inputs
    python -m benchmarks.store.tables --folder DIR
    python -m benchmarks.store.tables parts csv --gigabytes 0.5

Each job is a whole `hpcluster kmeans` process with one thread a rank and default settings, with
its input in the page cache. What it writes is the peak growth of its folder's file system, which
counts nameless files too, so the machine should be idle.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.support import jobs

CASES = {
    "parts": "Parquet parts: an identifier and 384 float32 in a list",
    "file": "One Parquet file of such rows",
    "float16": "Parquet parts: 384 float16 in a list of fixed size",
    "columns": "Parquet parts: an identifier and 32 float64 columns",
    "csv": "One CSV file: an identifier and 32 numbers",
}
N_PARTS = 16
N_CLUSTERS = 32


def make(case: str, folder: Path, n_bytes: float) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    width = 32 if case in ("columns", "csv") else 384
    value_bytes = {"float16": 2, "columns": 8, "csv": 8}.get(case, 4)
    n, centers = (
        int(n_bytes / (N_PARTS * width * value_bytes)),
        rng.normal(size=(N_CLUSTERS, width)),
    )

    def part(number: int) -> pa.Table:
        rows = centers[rng.integers(0, N_CLUSTERS, n)] + rng.standard_normal((n, width), np.float32)
        if width == 32:
            values = rows.round(5) if case == "csv" else rows
            columns = {f"x{j}": column for j, column in enumerate(values.T)}
        elif case == "float16":
            columns = {"v": pa.FixedSizeListArray.from_arrays(rows.astype("f2").ravel(), width)}
        else:
            offsets = np.arange(n + 1) * width
            columns = {"v": pa.ListArray.from_arrays(offsets, rows.astype("f4").ravel())}
        return pa.table({"id": number * n + np.arange(n), **columns})

    folder.mkdir()
    if case in ("file", "csv"):
        name, kind = (
            ("a.csv", pyarrow.csv.CSVWriter) if case == "csv" else ("a.pq", pq.ParquetWriter)
        )
        with kind(str(folder / name), part(0).schema) as writer:
            for number in range(N_PARTS):
                writer.write_table(part(number))
    else:
        for number in range(N_PARTS):
            pq.write_table(part(number), folder / f"{number}.parquet")


def measure(source: Path, output: Path, ranks: int) -> dict:
    """The job's summary, with its `wall` seconds and the bytes that it has `written`."""
    ended, before = threading.Event(), shutil.disk_usage(output.parent).used
    used = [before]

    def watch() -> None:
        while not ended.wait(0.02):
            used.append(shutil.disk_usage(output.parent).used)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    words = ["kmeans", source, "-k", N_CLUSTERS, "--threads", 1, "-o", output, "--json", "--quiet"]
    started = time.perf_counter()
    summary = jobs.run(jobs.command(*words, ranks=ranks))
    summary["wall"] = time.perf_counter() - started
    ended.set()
    watcher.join()
    summary |= {"written": max(used) - before, "bits": jobs.bits(output)}
    output.unlink()
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=2, help="the best is reported")
    parser.add_argument("--folder", type=Path, help="where inputs are kept between runs")
    asked = parser.parse_args()
    print(
        f"| Input | 1 rank | {asked.ranks} ranks | Ratio | Reading, ratio | Written / input "
        "| Memory of 1 rank / input | Same bits |\n" + "|---" * 8 + "|"
    )
    for case in asked.cases:
        with tempfile.TemporaryDirectory(dir=asked.folder) as folder:
            source = Path(asked.folder or folder, f"{case}-{asked.gigabytes:g}")
            if not source.exists():
                jobs.apart(make, case, source, asked.gigabytes * 1e9)
            size = sum(path.stat().st_size for path in source.iterdir())
            runs = [
                [measure(source, Path(folder, "out.h5"), ranks) for ranks in (1, asked.ranks)]
                for _ in range(asked.repeats)
            ]
            if not runs:
                continue
            one, many = (min(same, key=lambda run: run["wall"]) for same in zip(*runs, strict=True))
            print(
                f"| {CASES[case]}, {size / 1e9:.1f} GB "
                f"| {one['wall']:.2f} s | {many['wall']:.2f} s "
                f"| {one['wall'] / many['wall']:.2f} "
                f"| {one['seconds']['reading'] / many['seconds']['reading']:.2f} "
                f"| {max(one['written'], many['written']) / size:.2f} | {one['peak'] / size:.2f} "
                f"| {'yes' if one['bits'] == many['bits'] else 'NO'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
