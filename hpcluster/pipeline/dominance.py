"""Name a column that has nearly all the variance, and so decides the clusters by itself."""

from __future__ import annotations

import numpy as np

from hpcluster.shard.shard import Shard
from hpcluster.source import Csr, Rows

_NEARLY_ALL = 0.95
_N_RUNS = 16  # of adjacent rows, so that few blocks of a streamed input are read
_MOST_RUN_ROWS = 128
_SAMPLE_VALUES = 1 << 19
_MIN_ROWS = 20


def dominance_note(shard: Shard) -> str | None:
    """Collective. It is judged on a sample, and only for a file's rows in their own units."""
    source, n_rows = shard.source, shard.n_samples
    if source.in_memory or shard.preparation.changes_rows:
        return None
    n_values = source.n_nonzero // source.n_samples + 1 if source.sparse else source.n_features
    length = min(_MOST_RUN_ROWS, n_rows // _N_RUNS, _SAMPLE_VALUES // (_N_RUNS * n_values))
    if source.n_features < 2 or n_rows < _MIN_ROWS or length == 0:
        return None
    starts = np.arange(_N_RUNS) * (n_rows - length) // (_N_RUNS - 1)
    columns, variances = _variances(
        shard.take_as_stored(np.add.outer(starts, range(length)).ravel())
    )
    if np.count_nonzero(variances) < 2 or variances.max() < _NEARLY_ALL * variances.sum():
        return None
    column, about = int(columns[variances.argmax()]), source.about
    label = about.columns[column] if about.columns else str(column)
    remedy = "scale it" if source.sparse else "give the columns an equal say with --scale standard"
    return (
        f"column {label} has nearly all the variance, and so decides the "
        f"clusters; unless you mean that, {remedy}, or leave it out with --exclude"
    )


def _variances(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The columns that hold any value, and their variances."""
    if not isinstance(rows, Csr):
        return np.arange(rows.shape[1]), (rows.astype(np.float64) - rows[0]).var(axis=0)
    columns, places, counts = np.unique(rows.indices, return_inverse=True, return_counts=True)
    means = np.bincount(places, rows.data) / rows.shape[0]
    squares = np.bincount(places, np.square(rows.data - means[places]))
    return columns, (squares + (rows.shape[0] - counts) * np.square(means)) / rows.shape[0]
