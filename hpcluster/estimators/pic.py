"""`hpcluster.PowerIterationClustering`."""

from __future__ import annotations

import dataclasses
from typing import Any

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.estimators.base import Clusterer, Seed, warn_of_fewer_clusters
from hpcluster.model import Model
from hpcluster.options import POWER_STEPS, Options
from hpcluster.shard.shard import Shard
from hpcluster.source import Rows, Source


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
    scale, missing, verbose, random_state, n_threads, comm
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
        scale: str = "none",
        missing: str = "error",
        verbose: int = 0,
        random_state: Seed = 0,
        n_threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.n_clusters, self.affinity, self.n_landmarks = n_clusters, affinity, n_landmarks
        self.metric, self.max_iter, self.scale, self.missing = metric, max_iter, scale, missing
        self.verbose, self.random_state = verbose, random_state
        self.n_threads, self.comm = n_threads, comm

    def _source(self, source: Source, group: Group, options: Options) -> Source:
        from hpcluster.pic.fit import check_options
        from hpcluster.pic.graph import as_graph

        check_options(options)
        if options.affinity == "edges":
            raise InputError("give the edges as a sparse matrix, with affinity='precomputed'")
        return source if options.affinity == "landmarks" else as_graph(source, group, "precomputed")

    def _fit(self, shard: Shard, rows: Rows, monitor: Monitor) -> Model:
        from hpcluster.pic.fit import TooFewNodes, fit_pic

        try:
            return fit_pic(shard, shard.options, monitor)
        except TooFewNodes as shortfall:
            if not (count := shortfall.n_nodes):
                raise
            warn_of_fewer_clusters(count, shard.options.n_clusters)
            return fit_pic(shard, dataclasses.replace(shard.options, n_clusters=count), monitor)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity == "precomputed"
        return tags
