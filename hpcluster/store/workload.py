"""The CLUBS‖ paper's workload: Gaussian clusters in a cube, under uniform noise."""

from __future__ import annotations

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.randomness import stream_key
from hpcluster.source import Description, Source

WIDTH = 2000.0
_TILE_VALUES = 1 << 16
_MOST_PARAMETERS = 10**8


class Workload(Source):
    """Rows made on demand. A row depends on the seed and its number, never on who reads it.

    The true parameters are `centers` and `sigmas`, both (k, d). The clusters are of equal size.
    """

    def __init__(
        self, n_samples: int, n_features: int, n_clusters: int, noise: float = 0.0, seed: int = 0
    ) -> None:
        for name, count in ("rows", n_samples), ("dims", n_features), ("clusters", n_clusters):
            if count < 1:
                raise InputError(f"--{name} {count} must be at least 1")
        if not 0 <= noise <= 1:
            raise InputError(f"--noise {noise} must be a share of the rows, from 0 to 1")
        if n_clusters > n_samples:
            raise InputError(f"--clusters {n_clusters} exceeds the {n_samples} rows; choose fewer")
        if n_clusters * n_features > _MOST_PARAMETERS:
            raise InputError(f"--clusters times --dims must be at most {_MOST_PARAMETERS:,}")
        self.n_samples, self.n_features, self.n_clusters = n_samples, n_features, n_clusters
        self.noise, self.seed = noise, seed
        self.dtype = np.dtype(np.float32)
        self.chunk_rows = max(1, _TILE_VALUES // n_features)
        fingerprint = f"workload-{n_samples}-{n_features}-{n_clusters}-{noise}-{seed}"
        self.about = Description("the generated sample", fingerprint)

        random = np.random.default_rng(stream_key(seed, "workload"))
        step, shape = WIDTH / (n_clusters + 1), (n_clusters, n_features)
        places = np.arange(1, n_clusters + 1)[:, None] + random.uniform(-0.05, 0.05, shape)
        self.centers = random.permuted(places * step, axis=0)
        self.sigmas = random.uniform(0.2, 1.0, shape) * step / 4
        self._centers, self._sigmas = self.centers.astype("f4"), self.sigmas.astype("f4")

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.rows_and_labels(start, stop)[0]

    def rows_and_labels(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows start to stop, and their true labels: -1 for noise."""
        size = self.chunk_rows
        low, high = start - start % size, min(stop + -stop % size, self.n_samples)
        rows = np.empty((high - low, self.n_features), np.float32)
        labels = np.empty(high - low, np.int32)
        for at in range(0, high - low, size):
            self._fill_tile(low + at, rows[at : at + size], labels[at : at + size])
        return rows[start - low : stop - low], labels[start - low : stop - low]

    def _fill_tile(self, first: int, rows: np.ndarray, labels: np.ndarray) -> None:
        random = np.random.Generator(np.random.SFC64(stream_key(self.seed, "workload", first)))
        last = first + len(rows)
        # Rows are dealt to the clusters in turn, so sizes and noise are exact at any row count.
        dealt = np.arange(first - round(first * self.noise), last - round(last * self.noise))
        truth = np.concatenate((dealt % self.n_clusters, np.full(len(rows) - len(dealt), -1)))
        random.shuffle(truth)
        labels[:] = truth
        random.standard_normal(dtype=np.float32, out=rows)
        rows *= self._sigmas.take(truth, axis=0)
        rows += self._centers.take(truth, axis=0)
        noisy = np.flatnonzero(truth < 0)
        rows[noisy] = random.random((len(noisy), self.n_features), np.float32) * WIDTH


def sample() -> Workload:
    """What a command clusters when it is given no input."""
    return Workload(100_000, 8, n_clusters=8, noise=0.0, seed=0)
