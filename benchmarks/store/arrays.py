"""From Zarr parts to labels on one rank and on two, and the memory of a job on float16.

    python -m benchmarks.store.arrays --folder /scratch/bench

Inputs are made in the folder once, and kept. Each rank has one thread. Times are those of whole
commands, the best of `--repeats`. "Written" is what the job sent to any disk beside its result.
"""

from __future__ import annotations

import argparse
import resource
import time
from pathlib import Path

import numpy as np

from benchmarks.support.jobs import apart, bits, command, run

WIDTH, N_CLUSTERS, N_PARTS, CHUNK_ROWS = 128, 64, 8, 1 << 14
BLOCK_BYTES = 512  # the unit of ru_oublock


def rows(count: int, seed: int) -> np.ndarray:
    centers = np.random.default_rng(0).standard_normal((N_CLUSTERS, WIDTH), np.float32)
    rng = np.random.default_rng([1, seed])
    noise = rng.standard_normal((count, WIDTH), np.float32)
    return centers[rng.integers(N_CLUSTERS, size=count)] + noise


def make_zarr(folder: Path, megabytes: int) -> None:
    import zarr

    count = (megabytes << 20) // (4 * WIDTH * N_PARTS)
    for part in range(N_PARTS):
        zarr.create_array(
            folder / f"{part}.zarr", data=rows(count, part), chunks=(CHUNK_ROWS, WIDTH)
        )


def make_halves(path: Path, megabytes: int) -> None:
    count = (megabytes << 20) // (2 * WIDTH * CHUNK_ROWS) * CHUNK_ROWS
    file = np.lib.format.open_memmap(path, "w+", np.float16, (count, WIDTH))
    for start in range(0, count, CHUNK_ROWS):
        file[start : start + CHUNK_ROWS] = rows(CHUNK_ROWS, start)


def fit(source: Path, ranks: int = 1) -> dict:
    result = source.parent / "result.h5"
    words = ["-k", N_CLUSTERS, "--threads", 1, "-o", result, "--overwrite", "--json", "--quiet"]
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    facts = run(command("kmeans", source, *words, ranks=ranks))
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    written = (after.ru_oublock - before.ru_oublock) * BLOCK_BYTES - result.stat().st_size
    return facts | {"wall": wall, "written": max(0, written), "bits": bits(result)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--megabytes", type=int, default=1024, help="of each input, uncompressed")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    size, folder = arguments.megabytes, arguments.folder
    parts, halves = folder / f"zarr{size}", folder / f"halves{size}.npy"
    folder.mkdir(parents=True, exist_ok=True)
    for make, path in ((make_zarr, parts), (make_halves, halves)):
        if not path.exists():
            apart(make, path, size)

    print("| Zarr parts | Time | Reading | Speed-up | Written | Bits |\n|---|---|---|---|---|---|")
    best = {}
    for ranks in (1, 2):
        tries = [fit(parts, ranks) for _ in range(arguments.repeats)]
        best[ranks] = it = min(tries, key=lambda facts: facts["wall"])
        print(
            f"| {ranks} rank(s) | {it['wall']:.2f} s | {it['seconds']['reading']:.2f} s "
            f"| {best[1]['wall'] / it['wall']:.2f} | {it['written'] / 1e6:.0f} MB | {it['bits']} |"
        )
    facts, stored = fit(halves), halves.stat().st_size
    print(
        f"\nfloat16, {stored / 1e6:,.0f} MB: {facts['wall']:.2f} s, and a peak of "
        f"{facts['peak'] / 1e6:,.0f} MB, which is {facts['peak'] / stored:.2f} times the file"
    )


if __name__ == "__main__":
    main()
