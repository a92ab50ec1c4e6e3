"""The memory that choosing k takes beside a fit."""

from __future__ import annotations

from hpcluster.kernels.kmeans.silhouette import FOLDS
from hpcluster.selection.peaks import PILOT_ROWS
from hpcluster.shard.memory.needs import Capacity, Needs
from hpcluster.shard.pilot import affordable_rows

_BYTES_PER_VALUE = 40  # a sample as it is gathered, in float64, and laid out for the kernel


def selection_needs(fit: Needs, most_clusters: int, capacity: Capacity) -> Needs:
    """What one `fit` needs, and the largest sample that the scores and tests draw."""
    source = capacity.source
    n_rows = min(source.n_samples, max(affordable_rows(source, PILOT_ROWS), FOLDS * most_clusters))
    return fit._replace(samples=fit.samples + _BYTES_PER_VALUE * n_rows * source.values_per_row)
