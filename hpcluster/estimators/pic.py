"""`hpcluster.PowerIterationClustering`."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from hpcluster.core.errors import InputError
from hpcluster.estimators.base import Clusterer, Seed
from hpcluster.estimators.persistence import public
from hpcluster.pic.options import POWER_STEPS


@public
class PowerIterationClustering(Clusterer):
    """Clusters of any shape, from the slow modes of a random walk (Lin and Cohen, 2010).

    Memory is linear in the input, and `predict` labels new rows.

    Parameters
    ----------
    n_clusters : int
    affinity : {"landmarks", "precomputed"}
        X holds points, which are linked through landmarks; or it is an (n, n) matrix of
        affinities, usually sparse, and `predict` takes affinities to those n nodes.
    n_landmarks : int, optional
        More follow finer shapes. By default up to 400, or 12 for each of many clusters.
    metric : {"euclidean", "cosine"}
    max_iter : int
        The most steps of the walk.
    prepare, scale, column_weights, missing, verbose, random_state, n_threads, comm
        As for `KMeans`.

    Attributes
    ----------
    labels_ : (n,) int32, with -1 for a node in a tiny component of a given graph
    cluster_centers_ : (k, d) float64, the clusters' means, which may lie outside them
    cluster_sizes_ : (k,) int64, over all ranks
    n_clusters_, inertia_, n_iter_, n_features_in_, feature_names_in_
    """

    _algorithm = "pic"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        affinity: str = "landmarks",
        n_landmarks: int | None = None,
        metric: str = "euclidean",
        max_iter: int = POWER_STEPS,
        prepare: str | None = None,
        scale: str = "none",
        column_weights: ArrayLike | None = None,
        missing: str = "error",
        verbose: int = 0,
        random_state: Seed = 0,
        n_threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.n_clusters, self.affinity, self.n_landmarks = n_clusters, affinity, n_landmarks
        self.metric, self.max_iter, self.scale, self.missing = metric, max_iter, scale, missing
        self.verbose, self.random_state = verbose, random_state
        self.prepare, self.column_weights = prepare, column_weights
        self.n_threads, self.comm = n_threads, comm

    def _options(self) -> dict[str, Any]:
        if self.affinity == "edges":
            raise InputError("give the edges as a sparse matrix, with affinity='precomputed'")
        return super()._options()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity == "precomputed"
        return tags
