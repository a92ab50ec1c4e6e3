"""Format version 1 has no checksums, but its sample can tell of damage to the centres."""

from __future__ import annotations

import numpy as np

from hpcluster.result import Result

_MOST_PRODUCTS, _MOST_COSTS = 1 << 30, 1 << 22
_MARGIN = 1e-5  # of a squared length; far more than any rounding of that version


def check_centers_by_sample(result: Result) -> None:
    """Raises ValueError if a sampled row of k-means is clearly nearer to another centre."""
    model, sample = result.model, result.sample
    if (model.algorithm, model.metric) not in (("kmeans", "euclidean"), ("kmeans", "cosine")):
        return
    if sample is None or not isinstance(sample.rows, np.ndarray):
        return
    most = max(1, min(_MOST_PRODUCTS // model.centers.size, _MOST_COSTS // len(model.centers)))
    step = 1 + len(sample.labels) // most
    rows, labels = sample.rows[::step].astype(float), sample.labels[::step]
    lengths = np.einsum("ij,ij->i", model.centers, model.centers)
    costs = lengths - 2 * rows @ model.centers.T  # less each row's own squared length
    excess = costs[np.arange(len(rows)), labels] - costs.min(axis=1)
    if (excess > _MARGIN * (np.einsum("ij,ij->i", rows, rows) + lengths[labels])).any():
        raise ValueError("/centers and the labels of /sample disagree")
