"""When the default start grows its clusters by levels, and on how many rows."""

from __future__ import annotations

from hpcluster.kmeans.options import KMeansOptions

# The search on a summary takes time in proportion to k² × d, on one rank. Below this it is brief.
_LEAST_SUMMARY_WORK = 1e7
_LEAST_CLUSTERS = 64
_FEW_COLUMNS = 64  # on narrower rows, exact iterations are as quick as rounded ones
_ROWS_PER_CLUSTER = {True: 128, False: 2048}  # by whether the rows are narrow


def grows_by_levels(options: KMeansOptions, n_features: int, sparse: bool) -> bool:
    k = options.n_clusters
    is_default = isinstance(options.init, str) and options.init == "parallel"
    return (
        is_default
        and not sparse
        and k >= _LEAST_CLUSTERS
        and k * k * n_features >= _LEAST_SUMMARY_WORK
    )


def rows_to_thin_to(n_samples: int, n_features: int, k: int) -> int | None:
    """The size of the sample that stands for the rows, or None if they all take part."""
    count = k * _ROWS_PER_CLUSTER[n_features < _FEW_COLUMNS]
    return count if n_samples > 1.5 * count else None
