"""`hpcluster.CLUBS`."""

from __future__ import annotations

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcluster import pipeline
from hpcluster.algorithms import algorithm_of
from hpcluster.estimators.base import Clusterer, Matrix, Seed
from hpcluster.estimators.persistence import public


@public
class CLUBS(Clusterer):
    """CLUBS‖: find the clusters, their number and the outliers, with no parameter.

    Parameters
    ----------
    rules : {"adaptive", "paper"}
        "paper" is the published rule set.
    min_cluster_size : int or None
        Clusters of fewer rows join a neighbour or the noise. By default any cluster that stands
        out from chance is kept.
    random_state : int, RandomState or None
        Chooses the sample on which the first passes run.
    prepare, scale, column_weights, missing, verbose, n_threads, comm
        As for `KMeans`.

    Attributes
    ----------
    labels_ : (n,) int32, with -1 for outliers. Cluster 0 is the largest.
    cluster_centers_ : (k, d) float64
    cluster_sizes_ : (k,) int64, over all ranks
    n_clusters_, inertia_, n_iter_, n_features_in_, feature_names_in_
    """

    _algorithm = "clubs"

    def __init__(
        self,
        *,
        rules: str = "adaptive",
        min_cluster_size: int | None = None,
        prepare: str | None = None,
        scale: str = "none",
        column_weights: ArrayLike | None = None,
        missing: str = "error",
        verbose: int = 0,
        random_state: Seed = 0,
        n_threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.rules, self.scale, self.missing, self.verbose = rules, scale, missing, verbose
        self.min_cluster_size = min_cluster_size
        self.prepare, self.column_weights = prepare, column_weights
        self.random_state, self.n_threads, self.comm = random_state, n_threads, comm

    def outlier_scores(self, X: Matrix) -> NDArray[np.float64]:
        """The (n,) scores of any rows: positive for an outlier, and NaN for a skipped row."""
        with self._apply(X, scores=True) as labelled:
            return labelled.scores()

    def predict_proba(self, X: Matrix) -> NDArray[np.float64]:
        """The (n, n_clusters_ + 1) chances that each row is from each cluster, or else is noise.

        They are in proportion to the density of each cluster's densest component at the row, so
        the greatest is the label's. A skipped row has NaN.
        """
        result, source, resources, group = self._new_rows(X)
        parts, k = algorithm_of(result).unpack(result.model), len(result.model.centers)
        with closing(pipeline.open_rows(result, source, resources, group)) as shard:
            found = shard.map(lambda it: it.in_source_order(parts.probabilities(it, k), np.nan))
        return np.concatenate(found)
