"""The algorithms as scikit-learn estimators."""

from __future__ import annotations

from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.estimators.clubs import CLUBS
from hpcluster.estimators.kmeans import KMeans
from hpcluster.estimators.pic import PowerIterationClustering

__all__ = ["CLUBS", "KMeans", "PowerIterationClustering", "load"]


def load(path: Path | str, *, labels: bool = True) -> KMeans | CLUBS | PowerIterationClustering:
    """The fitted estimator in any result file; see `KMeans.load`."""
    from hpcluster.store.results import open_result

    with open_result(path) as file:
        algorithm = file.attribute("algorithm")
    for kind in KMeans, CLUBS, PowerIterationClustering:
        if kind._algorithm == algorithm:
            return kind.load(path, labels=labels)
    raise InputError(f"{path} is a result of {algorithm}, for which there is no estimator")
