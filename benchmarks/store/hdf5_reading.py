"""Time hpcluster's reading of chunked and virtual HDF5 datasets beside h5py's own.

    python -m benchmarks.store.hdf5_reading --megabytes 128 --threads 2

Both read the same blocks of rows in the same threads. h5py gets a chunk cache as large as ours.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np

from hpcluster.core.parallel import Group
from hpcluster.store.inputs.open import InputOptions, open_input

WIDTH = 32
BLOCK_ROWS = 1 << 15
N_PARTS = 16
STORAGE = {
    "plain chunks": {"chunks": (8192, WIDTH)},
    "gzip": {"chunks": (8192, WIDTH), "compression": "gzip"},
    "gzip, shuffled": {"chunks": (8192, WIDTH), "compression": "gzip", "shuffle": True},
    "gzip, h5py's chunks": {"chunks": True, "compression": "gzip"},
}


def write_inputs(rows: np.ndarray, folder: Path) -> Iterator[tuple[str, Path]]:
    for name, storage in STORAGE.items():
        with h5py.File(folder / "rows.h5", "w") as file:
            file.create_dataset("x", data=rows, **storage)
        yield name, folder / "rows.h5"
    for name, storage in (("virtual, contiguous parts", {}), ("virtual, gzip", STORAGE["gzip"])):
        layout, length = h5py.VirtualLayout(rows.shape, rows.dtype), len(rows) // N_PARTS
        for start in range(0, len(rows), length):
            with h5py.File(folder / f"{start}.h5", "w") as file:
                part = file.create_dataset("x", data=rows[start : start + length], **storage)
                layout[start : start + length] = h5py.VirtualSource(part)
        with h5py.File(folder / "virtual.h5", "w") as file:
            file.create_virtual_dataset("x", layout)
        yield name, folder / "virtual.h5"


def time_pass(read: Callable[[int, int], np.ndarray], n_rows: int, n_threads: int) -> np.ndarray:
    """The wall and processor seconds of one pass."""
    began = np.array([time.perf_counter(), time.process_time()])
    with ThreadPoolExecutor(n_threads) as pool:
        starts = range(0, n_rows, BLOCK_ROWS)
        list(pool.map(lambda start: len(read(start, min(start + BLOCK_ROWS, n_rows))), starts))
    return np.array([time.perf_counter(), time.process_time()]) - began


def time_h5py(path: Path, n_threads: int) -> np.ndarray:
    with h5py.File(path, rdcc_nbytes=InputOptions.cache_bytes, rdcc_nslots=10007) as file:
        dataset = file["x"]
        return time_pass(lambda start, stop: dataset[start:stop], len(dataset), n_threads)


def time_hpcluster(path: Path, n_threads: int) -> np.ndarray:
    with open_input([path], InputOptions(), Group()) as source:
        return time_pass(source.read, source.n_samples, n_threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    shape = ((arguments.megabytes << 20) // (4 * WIDTH), WIDTH)
    rows = np.random.default_rng(0).standard_normal(shape, np.float32).round(2)
    print("| Storage | h5py | hpcluster | Speed-up | In processor time |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write_inputs(rows, Path(folder)):
            theirs, ours = (
                np.min([timer(path, arguments.threads) for _ in range(3)], axis=0)
                for timer in (time_h5py, time_hpcluster)
            )
            wall, processor = theirs / ours
            print(
                f"| {name} | {theirs[0]:.3f} s | {ours[0]:.3f} s | {wall:.1f} | {processor:.1f} |"
            )


if __name__ == "__main__":
    main()
