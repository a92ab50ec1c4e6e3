"""How tight each cluster is, and how far it stands from its nearest neighbour."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.metrics import EUCLIDEAN, METRICS
from hpcluster.report.profiles import pieces
from hpcluster.result import Result


class Quality(NamedTuple):
    """Of some of the clusters, in the units that were clustered."""

    clusters: np.ndarray
    radii: np.ndarray
    neighbours: np.ndarray  # the cluster with the nearest centre
    # The distance between the two centres over the sum of the two radii: the inverse of the ratio
    # of Davies and Bouldin (1979). It is infinite where both radii are 0.
    separations: np.ndarray


def quality_of(result: Result, clusters: np.ndarray, monitor: Monitor) -> Quality | None:
    """None for a single cluster, and for a result that holds no measures."""
    model, metric = result.model, METRICS[result.model.metric]
    if result.measures is None or len(model.centers) < 2:
        return None
    radii, (neighbours, gaps) = result.measures.radii, _nearest_centers(result, clusters, monitor)
    # One minus a cosine is a square, of which a ratio would be out of proportion.
    root = 0.5 if metric.unit_length else 1.0
    reach = radii[clusters] ** root + radii[neighbours] ** root
    separations = np.divide(gaps**root, reach, out=np.full(len(gaps), np.inf), where=reach > 0)
    return Quality(clusters, radii[clusters], neighbours, separations)


def _nearest_centers(
    result: Result, clusters: np.ndarray, monitor: Monitor
) -> tuple[np.ndarray, np.ndarray]:
    """For each of these clusters the nearest other that has rows, and the distance to it."""
    centers, metric = result.model.centers, METRICS[result.model.metric]
    origin = np.median(centers[clusters], axis=0)  # far from 0, the products would cancel
    own, places = centers[clusters] - origin, np.arange(len(clusters))
    least, nearest = np.full(len(own), np.inf), np.zeros(len(own), int)
    lengths = np.einsum("ij,ij->i", own, own)
    parts = list(pieces(len(centers), max(len(own), centers.shape[1])))
    for part in monitor.paced("measuring separations", parts):
        others, labels = centers[part] - origin, np.arange(len(centers))[part]
        if metric.code == EUCLIDEAN.code:  # which needs no compiled code
            costs = own @ (-2 * others.T) + np.einsum("ij,ij->i", others, others) + lengths[:, None]
        else:
            from hpcluster.kmeans.nearest import Costs

            costs = Costs(others, metric).all(own)
        costs[(clusters[:, None] == labels) | (result.model.sizes[part] == 0)] = np.inf
        best = costs.argmin(axis=1)
        nearer = costs[places, best] < least
        least[nearer], nearest[nearer] = costs[places, best][nearer], labels[best][nearer]
    return nearest, metric.distances(np.maximum(least, 0))
