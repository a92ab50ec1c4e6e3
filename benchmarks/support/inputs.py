"""Benchmark inputs, named as KIND:ROWS:COLUMNS:K[:DTYPE], such as blobs:2000000:16:32.

A file of rows is named as PATH.npy:K.
"""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


class Case(NamedTuple):
    kind: str
    n: int
    d: int
    k: int
    dtype: str = "float32"

    @classmethod
    def parse(cls, name: str) -> Case:
        if (path := name.rpartition(":")[0]).endswith(".npy"):
            rows = np.load(path, mmap_mode="r")
            return cls(path, *rows.shape, int(name.rpartition(":")[2]), rows.dtype.name)
        kind, n, d, k, *dtype = name.split(":")
        return cls(kind, int(float(n)), int(d), int(k), *dtype)

    def __str__(self) -> str:
        return f"{Path(self.kind).stem} {self.n:,} × {self.d} {self.dtype}, k = {self.k:,}"

    def rows(self, seed: int = 0) -> np.ndarray:
        if self.kind.endswith(".npy"):
            return np.load(self.kind)
        make = {"blobs": blobs, "uniform": uniform, "fashion": fashion, "photo": photo}[self.kind]
        return np.ascontiguousarray(make(self, np.random.default_rng(seed)), self.dtype)


def blobs(case: Case, rng: np.random.Generator) -> np.ndarray:
    """k Gaussians with centres in 200–1,800 and σ of 20–60 per axis, and 10% uniform noise."""
    centers = rng.uniform(200, 1800, (case.k, case.d)).astype(np.float32)
    spreads = rng.uniform(20, 60, (case.k, case.d)).astype(np.float32)
    owners = rng.integers(case.k, size=case.n)
    rows = rng.standard_normal((case.n, case.d), np.float32)
    rows *= spreads[owners]
    rows += centers[owners]
    noise = rng.random(case.n) < 0.1
    rows[noise] = rng.uniform(0, 2000, (noise.sum(), case.d))
    return rows


def uniform(case: Case, rng: np.random.Generator) -> np.ndarray:
    return rng.random((case.n, case.d)) * 256


def fashion(case: Case, rng: np.random.Generator) -> np.ndarray:
    parts = [FASHION / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    pixels = b"".join(gzip.decompress(part.read_bytes())[16:] for part in parts)
    return np.frombuffer(pixels, np.uint8).reshape(-1, 784)[: case.n, : case.d]


def photo(case: Case, rng: np.random.Generator) -> np.ndarray:
    """Square RGB patches of scikit-learn's two photographs; 3 columns are single pixels."""
    from sklearn.datasets import load_sample_images

    side = round((case.d / 3) ** 0.5)
    picture = np.concatenate(load_sample_images().images)
    patches = np.lib.stride_tricks.sliding_window_view(picture, (side, side), (0, 1))
    count = patches.shape[0] * patches.shape[1]
    places = np.sort(rng.choice(count, case.n, replace=case.n > count))
    return patches[np.unravel_index(places, patches.shape[:2])].reshape(case.n, case.d)
