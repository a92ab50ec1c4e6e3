"""`hpcluster.KMeans`."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state

from hpcluster import pipeline
from hpcluster.core.errors import InputError
from hpcluster.estimators.base import Clusterer, Matrix, Seed
from hpcluster.estimators.persistence import public
from hpcluster.kernels.search.table import fill_distances, in_strips
from hpcluster.kmeans.nearest import Costs
from hpcluster.metrics import EUCLIDEAN, METRICS
from hpcluster.result import Result
from hpcluster.shard.block import Block
from hpcluster.source import Rows, as_matrix

_AUTO_STARTS = 10  # scikit-learn's, where the starts are blind


@public
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """Exact k-means, seeded by k-means‖, on one machine or on the ranks of a communicator.

    It takes the place of `sklearn.cluster.KMeans`. For one integer `random_state`, the result
    has the same bits on any number of ranks and threads.

    Parameters
    ----------
    n_clusters : int, range, "LOW:HIGH" or "auto"
        A range is scored, and its best count kept. "auto" takes the count and start from CLUBS‖.
    init : {"parallel", "k-means++", "random", "maxmin"}, (k, d) array or callable
        "parallel" is k-means‖ (Bahmani et al., 2012). A callable is given (X, n_clusters,
        random_state), and under `comm` sees only the rows of rank 0.
    n_init : int or "auto"
        Starts, of which the best is kept. "auto" is 10 for "random" or a callable, otherwise 1.
    max_iter, verbose, random_state
        As in scikit-learn.
    tol : float, optional
        As in scikit-learn; `tol=0` runs until no label changes. By default the fit stops when more
        work no longer pays, which stray values cannot bring about.
    effort : {"normal", "quick"}
        How hard the default fit works. The labels are exact either way.
    copy_x, algorithm
        Accepted for scikit-learn's sake. X is never changed, and `search` does the pruning.
    metric : {"euclidean", "cosine", "manhattan", "msd"}
    theta : float
        "maxmin" takes farthest rows while they lie further out than this share of the distance
        between its first two, and draws the rest as "k-means++" does.
    prepare : str, optional
        Steps applied to each row in order, such as "normalize:1e4,log1p,pca:50" or "angle:360@dir".
    scale : {"none", "standard", "robust"}
        Scale the columns, after those steps. The centres come back in X's units.
    column_weights : (d,) array, optional
        A weight on each column's squared difference.
    missing : {"error", "skip"}
        Refuse a NaN or infinite value, or label its row -1.
    search : {"auto", "full", "bounds", "grid", "axes", "elkan"}
        How the nearest centre is found. It never changes the answer.
    split : {"auto", "rows", "centers", "columns"} or "RxC"
        What the ranks of `comm` divide. It never changes the answer.
    n_threads : int, optional
        By default, this rank's share of the cores.
    comm : mpi4py communicator, optional
        Each rank passes its own rows and gets their labels. Without it MPI is not started.

    Attributes
    ----------
    labels_ : (n,) int32
    cluster_centers_ : (k, d) float64
        With `prepare` or `column_weights`, each cluster's mean row of X.
    prepared_centers_ : (k, prepared columns) float64
        The centres as they were fitted, from which `transform` and `inertia_` measure.
    cluster_sizes_ : (k,) int64, over all ranks
    selection_ : dict of arrays
        After a range: k, inertia, calinski_harabasz, davies_bouldin, silhouette, silhouette_error.
    has_structure_ : bool
        After a range or "auto": whether the clusters stand out from chance.
    inertia_, n_iter_, n_clusters_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> KMeans(2, init=[[0], [9]]).fit([[0], [1], [8], [9]]).cluster_centers_.tolist()
    [[0.5], [8.5]]
    """

    _algorithm = "kmeans"

    def __init__(
        self,
        n_clusters: int | range | str = 8,
        *,
        init: str | ArrayLike | Callable[..., ArrayLike] = "parallel",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        effort: str = "normal",
        theta: float = 0.0,
        prepare: str | None = None,
        scale: str = "none",
        column_weights: ArrayLike | None = None,
        missing: str = "error",
        search: str = "auto",
        split: str = "auto",
        n_threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state, self.copy_x, self.algorithm = random_state, copy_x, algorithm
        self.metric, self.scale, self.missing, self.search = metric, scale, missing, search
        self.prepare, self.column_weights = prepare, column_weights
        self.effort = effort
        self.theta, self.split, self.n_threads, self.comm = theta, split, n_threads, comm

    def _options(self) -> dict[str, Any]:
        if self.algorithm not in ("lloyd", "elkan"):
            raise InputError(f"algorithm={self.algorithm!r} is unknown; choose lloyd or elkan")
        init, n_init = self.init, self.n_init
        if callable(init):
            init = "random"  # until `_with_rows`
        elif not isinstance(init, str):
            init = _as_centers(init)
            if n_init not in ("auto", 1):
                message = f"Explicit initial center position passed: one init, not {n_init}."
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        if n_init == "auto":
            n_init = _AUTO_STARTS if isinstance(init, str) and init == "random" else 1
        return super()._options() | {"init": init, "n_init": n_init}

    def _with_rows(self, settings: pipeline.Settings, rows: Rows) -> pipeline.Settings:
        if not callable(init := self.init):
            return settings
        options: Any = settings.options
        random = check_random_state(options.seed % 2**32)

        def draw() -> np.ndarray:
            return _as_centers(init(as_matrix(rows), options.n_clusters, random_state=random))

        return settings._replace(options=dataclasses.replace(options, init=draw))

    def _adopt(self, result: Result) -> None:
        super()._adopt(result)
        table, attributes = result.model.arrays_under("selection/"), result.model.attributes
        for name in "selection_", "has_structure_":
            self.__dict__.pop(name, None)
        if table:
            self.selection_ = table
        if "has_structure" in attributes:
            self.has_structure_ = bool(attributes["has_structure"])

    def _fitted(self) -> Result:
        """Follows `cluster_centers_`, which scikit-learn programs sometimes reorder or replace."""
        result, centers = super()._fitted(), np.asarray(self.cluster_centers_, np.float64)
        if centers.shape == result.centers.shape and (centers == result.centers).all():
            return result
        if centers.shape[1:] != (self.n_features_in_,) or not len(centers):
            raise InputError(f"cluster_centers_ must have {self.n_features_in_} columns")
        return pipeline.with_centers(result, centers.copy())

    def transform(self, X: Matrix) -> NDArray[np.floating]:
        """The (n, k) distances from each row to each centre; NaN for a skipped row."""
        given = self._new_rows(X)
        shard, model = pipeline.open_rows(*given), given[0].model
        dtype = np.float32 if shard.source.dtype == np.float32 else np.float64
        distances = np.empty((shard.source.n_samples, len(model.centers)), dtype)
        metric = METRICS[model.metric]
        costs_at = Costs(model.centers, metric)
        strips = in_strips(model.centers) if metric is EUCLIDEAN and not shard.sparse else None

        def fill(block: Block) -> None:
            part = distances[block.span.start : block.span.stop]
            if strips is not None and block.kept is None:
                return fill_distances(block.rows, strips, part)
            found = metric.distances(costs_at.all(block.rows))
            part[:] = block.in_source_order(found, np.nan)

        shard.map(fill)
        return distances

    def fit_transform(
        self, X: Matrix, y: object = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.floating]:
        """`fit`, and then `transform`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Matrix, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of X. Collective with `comm`, and then over the rows of all ranks."""
        with self._group() as group, self._apply(X, sample_weight, group) as labelled:
            return -labelled.model.inertia

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _as_centers(given: Any) -> np.ndarray:
    given = given.toarray() if hasattr(given, "toarray") else given
    if type(given) is np.ndarray and given.dtype.kind == "f":  # the fit checks shape and values
        return given.astype(np.float64, order="C")
    return check_array(given, dtype=np.float64, order="C", copy=True, input_name="init")
